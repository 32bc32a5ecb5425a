# shellcheck shell=bash
# The environment of an example on one host: loopback only, and root allowed, as in a container.
export UCX_NET_DEVICES=${UCX_NET_DEVICES:-lo} OMPI_MCA_btl_tcp_if_include=${OMPI_MCA_btl_tcp_if_include:-lo}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
