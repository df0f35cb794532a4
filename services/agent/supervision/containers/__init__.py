"""Runs a job in an image, with Docker, Podman or Apptainer.

The runtime's own command is started as the job's owner, like any other job's. So an image or a
mount can do only what that account could have done at a prompt, and there is no list to get wrong.
"""
