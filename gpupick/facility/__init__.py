"""Many files, unattended: resuming, watching, several GPUs, clusters, RELION jobs and reports."""
