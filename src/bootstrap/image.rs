//! The ISO 9660 image.

use std::io::Cursor;

use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter, estimator};

use super::Error;

const SECTOR: usize = 2048;
/// The ISO is ejected once the node has joined. Without this, cloud-init may take the next boot for that of a new
/// instance, and drop the address and the host keys. Flatcar's Afterburn fails if the file is absent.
const VENDOR_DATA: &str = "#cloud-config\nmanual_cache_clean: true\n";

#[derive(Debug, PartialEq)]
pub(super) struct Files {
    pub user_data: Vec<u8>,
    pub meta_data: String,
    pub network_config: String,
}

pub(super) fn write(files: Files) -> Result<Vec<u8>, Error> {
    let entries = vec![
        InputEntry::file("meta-data", files.meta_data),
        InputEntry::file("network-config", files.network_config),
        InputEntry::file("user-data", files.user_data),
        InputEntry::file("vendor-data", VENDOR_DATA),
    ];
    let tree = InputTree::new(PathSeparator::ForwardSlash, entries);
    let options = IsoFormatOptions {
        // Guests find the drive by this label.
        volume_name: "cidata".to_owned(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: None,
        sector_size: SECTOR,
        path_separator: PathSeparator::ForwardSlash,
        // Joliet and Rock Ridge: plain ISO 9660 cannot spell the files' names.
        features: CreationFeatures::extensions(),
        strict_charset: false,
    };
    // The writer reads back what it wrote, and does not grow its buffer.
    let needed =
        usize::try_from(estimator::estimate_tree(&tree, &options).minimum_bytes()).map_err(|_| Error::Image)?;
    let mut image = Cursor::new(vec![0; needed.next_multiple_of(SECTOR) + 16 * SECTOR]);
    IsoImageWriter::create(&mut image, tree, options).map_err(|_| Error::Image)?;
    Ok(image.into_inner())
}
