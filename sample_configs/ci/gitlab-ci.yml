# Add to .gitlab-ci.yml, and change the three paths and the gates.
# Set the CI/CD variable CALIBRATOR_URL to the git URL of ictool, with @TAG to pin a version.
calibration:
  image: python:3.12
  before_script:
    - pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
    - pip install "git+$CALIBRATOR_URL"
  script:
    - >-
      ictool evaluate models/candidate.pt --baseline models/production.pt --data data/held-out.npz
      --require 'ece<=0.03' --require 'nll<=baseline+0.01' --require 'accuracy>=baseline-0.005'
      --report reports/calibration.xml --report reports/calibration.html
  artifacts:
    when: always
    paths:
      - reports/calibration.html
    reports:
      junit: reports/calibration.xml
