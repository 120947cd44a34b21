//! Chooses a machine's zone, node, template and VMID.
