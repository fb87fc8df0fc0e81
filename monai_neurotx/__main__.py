"""`python -m monai_neurotx` is the `neurotx` command, in the form that torchrun can start."""

from monai_neurotx.apps.command import main

if __name__ == "__main__":
    main()
