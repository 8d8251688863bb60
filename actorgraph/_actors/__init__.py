"""The trio side of a run: mailboxes, the keeper, node actors, supervision and subscriptions."""
