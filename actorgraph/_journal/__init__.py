"""The stored form of a thread: record format, codec, replay and migration."""
