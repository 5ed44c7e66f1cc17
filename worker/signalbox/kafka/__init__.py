"""Topics, settings, readers and writers: what the worker, the client and the audit tools all need."""
