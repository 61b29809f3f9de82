//! MapReduce jobs and stateful streams, on a laptop or on Kubernetes.
