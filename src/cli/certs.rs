//! `proxgate certs`: a CA and a serving certificate, for installs without cert-manager.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;

use crate::runtime;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write ca.crt, tls.crt and tls.key
    dir: PathBuf,
    /// A DNS name or IP address that clients use; repeat it for more
    #[arg(long = "host", value_name = "HOST", default_value = "proxgate-webhook.proxgate-system.svc")]
    hosts: Vec<String>,
    /// How long the certificates are valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u16).range(1..=3650))]
    days: u16,
    /// Replace the files that are there; ca.crt keeps the previous CA too, so that both are trusted for the change
    #[arg(long)]
    renew: bool,
}

pub fn run(args: Args) -> Result<()> {
    let issued = runtime::issue(&args.hosts, args.days)?;
    let paths = ["ca.crt", "tls.crt", "tls.key"].map(|name| args.dir.join(name));
    for path in &paths {
        ensure!(
            args.renew || path.symlink_metadata().is_err(),
            "{} exists; pass --renew to replace it",
            path.display()
        );
    }
    let [ca, certificate, key] = &paths;
    let earlier = match fs::read_to_string(ca) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {}", ca.display()))?,
    };
    let bundle = runtime::with_previous(&issued.ca, &earlier);
    let files =
        [(ca, &*bundle, 0o644), (certificate, &issued.certificate, 0o644), (key, issued.key.expose_secret(), 0o600)];

    // All three are written before any is replaced, so that a full disk leaves the old set whole.
    fs::create_dir_all(&args.dir).with_context(|| format!("cannot create {}", args.dir.display()))?;
    let draft = |path: &Path| path.with_added_extension("new");
    for (path, text, mode) in files {
        write_new(&draft(path), text, mode).with_context(|| format!("cannot write {}", draft(path).display()))?;
    }
    for path in &paths {
        fs::rename(draft(path), path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    eprintln!(
        "Wrote ca.crt, tls.crt and tls.key to {}, for {}, valid for {} days.",
        args.dir.display(),
        args.hosts.join(", "),
        args.days
    );
    Ok(())
}

/// The mode applies only to a file that this call creates, so a draft left by an interrupted run goes first.
fn write_new(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let _ = fs::remove_file(path);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_key_is_private_and_replaced_only_on_request() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("tls");
        let certs = |renew| run(Args { dir: dir.clone(), hosts: vec!["localhost".into()], days: 1, renew });
        let read = |name| fs::read_to_string(dir.join(name)).unwrap();

        certs(false).unwrap();
        let (ca, key) = (read("ca.crt"), read("tls.key"));
        assert!(certs(false).unwrap_err().to_string().contains("pass --renew"));
        assert_eq!(read("tls.key"), key);

        certs(true).unwrap();
        assert_ne!(read("tls.key"), key);
        assert!(read("ca.crt").len() > ca.len() && read("ca.crt").ends_with(&ca));
        assert_eq!(fs::metadata(dir.join("tls.key")).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 3);
    }
}
