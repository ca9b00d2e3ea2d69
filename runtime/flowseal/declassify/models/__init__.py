"""The stage that runs the local models. Their files are the business of `model_files`."""
