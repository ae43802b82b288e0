"""The devices that do the work on rows. protocol.py lists what each must supply."""
