# Copy to .github/workflows/calibration.yml, and change the three paths and the gates.
# Set the repository variable CALIBRATOR_URL to the git URL of ictool, with @TAG to pin a version.
name: Calibration
on: pull_request

jobs:
  calibration:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install ictool
        run: |
          pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
          pip install "git+${{ vars.CALIBRATOR_URL }}"
      - name: Compare the candidate with the model in production
        run: |
          ictool evaluate models/candidate.pt --baseline models/production.pt --data data/held-out.npz \
            --require 'ece<=0.03' --require 'nll<=baseline+0.01' --require 'accuracy>=baseline-0.005' \
            --report "$GITHUB_STEP_SUMMARY" --report reports/calibration.html --report reports/calibration.json
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: calibration
          path: reports/
