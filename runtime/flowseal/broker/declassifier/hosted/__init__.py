"""`backend = "openai"`: an isolated judge on an OpenAI-compatible endpoint."""
