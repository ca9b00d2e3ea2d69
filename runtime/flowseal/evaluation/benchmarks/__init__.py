"""Reads SPR, PrivacyLens and ConVerse, in the formats in which their authors publish them."""
