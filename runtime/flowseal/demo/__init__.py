"""`flowseal demo`: a scripted agent, real sandboxes, and receivers that note what they got."""
