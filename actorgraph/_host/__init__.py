"""A host: runs in the background, their queues, and the recovery of stopped threads."""
