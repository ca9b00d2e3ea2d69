"""Lets a record's owner answer a request for consent, by a link that the broker mails."""
