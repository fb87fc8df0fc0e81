"""The MONAI Label app behind `neurotx label`. Internal: its interface is the command and HTTP."""
