//! The typed Proxmox API client.
