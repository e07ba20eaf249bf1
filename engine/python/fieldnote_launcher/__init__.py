"""What Jupyter runs to start a kernel: `python -m fieldnote_launcher -f CONNECTION_FILE`."""
