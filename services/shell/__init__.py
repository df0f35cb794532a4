"""The shell server: the main process of a `tenure shell` job. It runs as the job's account.

It starts bash on a terminal of its own, so that clients can come and go. It saves the shell's files
and state to the cluster's store, so that the job's next run can restore them on any host. Where the
run is suspended, bash and its programs come back too.

    server            the run from start to end. Start reading here
    settings          what the server is told
    restorable_shell  brings a shell back from its last save, and saves it
    suspension        the steps before and after a dump, and before a restore
    parked            the small program that stands in for the server in an image
    bash              starts bash, and reads its folder, variables and history
    screen            the terminal and its scrollback
    attached_clients  serves the connections that the exec helper hands over
    workspace         the shell's folder on a host, and the archive of its files
    saved_state       what is saved beside the files, and the calls that save and fetch both
"""
