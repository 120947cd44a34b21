//! proxgate as its users meet it: the built binary, behind a real API server. One module per subject.

mod availability;
mod check;
mod crds;
mod guard;
mod neighbours;
mod proxmox;
mod regions;
mod shipping;
mod support;
