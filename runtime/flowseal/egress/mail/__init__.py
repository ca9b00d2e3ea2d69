"""SMTP rules, and secrets in SMTP and IMAP logins."""
