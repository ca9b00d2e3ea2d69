"""What a call reveals given what its audience asked, and what it was already sent."""
