"""What Signalbox has learned, as plain values that merge exactly and are stored with a version."""
