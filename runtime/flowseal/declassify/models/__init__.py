"""The local models: what is downloaded, what is built from it, and the stage that runs them."""
