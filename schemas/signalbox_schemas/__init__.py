"""What Signalbox reads and writes: the manifest, events, decisions and audit records, and their encodings."""
