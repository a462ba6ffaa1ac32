"""`python -m ictool_cli`, which is how torchrun starts it."""

from .main import main

main()
