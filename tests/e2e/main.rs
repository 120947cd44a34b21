//! proxgate as its users meet it: the built binary, behind a real API server. One module per subject.

mod admission;
mod availability;
mod capmox_templates;
mod check;
mod cluster;
mod conversion;
mod crds;
mod definitions;
mod gitops;
mod guard;
mod machines;
mod moves;
mod neighbours;
mod pause;
mod plan;
mod proxmox;
mod regions;
mod reporting;
mod shipping;
mod storage_rules;
mod support;
