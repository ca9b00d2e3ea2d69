"""From the file's tables to the model, with the checks that span several keys.

`servers` compiles one server, with a module for each part of it. `bypasses` holds flow rule 7.
"""
