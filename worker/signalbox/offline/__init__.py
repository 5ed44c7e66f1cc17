"""Work on files and past streams: fitting, replay and evaluation."""
