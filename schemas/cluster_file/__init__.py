"""cluster.toml, the one format for a live cluster and a simulation."""

from tenure.schemas.cluster_file.host_tables import (
    DEFAULT_CPUS,
    DEFAULT_GPU_MEMORY,
    DEFAULT_MEMORY,
    MAX_HOSTS,
    usual_host,
)
from tenure.schemas.cluster_file.reading import ClusterFile, parse_cluster_file, read_cluster_file
from tenure.schemas.cluster_file.writing import cluster_lines, config_text

__all__ = [
    "DEFAULT_CPUS",
    "DEFAULT_GPU_MEMORY",
    "DEFAULT_MEMORY",
    "MAX_HOSTS",
    "ClusterFile",
    "cluster_lines",
    "config_text",
    "parse_cluster_file",
    "read_cluster_file",
    "usual_host",
]
