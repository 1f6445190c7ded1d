//! The decrypt stage: opening the SOPS files that a source uses, and refusing other ciphertext and pointers such as Git
//! LFS leaves.
//!
//! An encrypted file that merely lies in a source does no harm. So a file that cannot be decrypted is only noted, and
//! the Renderer refuses it once it knows that a target uses it.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use muster_actors::{
    model::{Failure, Sensitive},
    ports::{Files, Format, Part, Select, Snapshot},
    resources::is_resource,
    sops::{Encrypted, Keys, SopsFile},
    soundness::Placeholder,
};

use super::{
    RealSources,
    failure::{invalid_manifest, invalid_source},
};

/// Checks an archive before it is unpacked.
pub(super) fn require_plain_archive(place: &str, archive: &[u8]) -> Result<(), Failure> {
    if let Some(placeholder) = Placeholder::of_file(archive) {
        return Err(invalid_source(format!("{place}: {placeholder}")));
    }
    Ok(())
}

/// Checks those of the snapshot's files that are named in `manifests`. SOPS files pass, and are decrypted later.
pub(super) fn require_plain_manifests(snapshot: &Snapshot, manifests: &BTreeSet<String>) -> Result<(), Failure> {
    for (path, bytes) in snapshot.files.iter().filter(|(path, _)| manifests.contains(*path)) {
        if let Some(placeholder) = Placeholder::of_file(bytes.expose())
            && !Placeholder::is_sops(bytes.expose())
        {
            return Err(invalid_manifest(format!("{}: {placeholder}", snapshot.place_of(path))));
        }
    }
    Ok(())
}

/// Puts the plain text in the place of each SOPS file that `part` uses.
pub(super) async fn snapshot(sources: &RealSources, part: &Part, snapshot: Snapshot) -> Snapshot {
    let (RealSources { sops, tools, loader, .. }, wanted) = (sources, part.clone());
    let (mut snapshot, files, values_files) = loader
        .compute(move || {
            let (files, values_files) = (rendered_files(&snapshot), values_files(&snapshot, &wanted));
            (snapshot, files, values_files)
        })
        .await;
    let is_manifests = snapshot.format == Format::Manifests;
    let open = async |path: String, file: SopsFile, is_values: bool| {
        let plain = match part.keys {
            Keys::Stubs if is_values => Ok(file.stub_values()),
            Keys::Stubs if is_manifests => Ok(file.stub_manifests(&path)),
            Keys::Stubs => Ok(file.stub(&path)),
            _ => sops.decrypt(tools, &file, &part.keys).await,
        };
        (path, file, plain)
    };
    let files: Vec<_> = files.into_iter().map(|(path, file)| open(path, file, false)).collect();
    snapshot.encrypted = replace(&mut snapshot.files, join_all(files).await);
    let values_files: Vec<_> = values_files.into_iter().map(|(path, file)| open(path, file, true)).collect();
    snapshot.encrypted_values = replace(&mut snapshot.values_files, join_all(values_files).await);
    snapshot
}

/// A kustomization's snapshot holds only the files that it refers to. Helm is given no plain text but values.
fn rendered_files(snapshot: &Snapshot) -> Vec<(String, SopsFile)> {
    if snapshot.format == Format::Chart {
        return Vec::new();
    }
    let detect = |(path, bytes): (&String, &Sensitive)| {
        Some((path.clone(), SopsFile::detect(&snapshot.place_of(path), bytes.expose())?))
    };
    snapshot.files.iter().filter_map(detect).collect()
}

fn values_files(snapshot: &Snapshot, part: &Part) -> Vec<(String, SopsFile)> {
    let is_beside_addon = matches!(part.select, Select::ValuesFiles(_));
    let named = snapshot.values_files.iter().filter(|(path, _)| is_beside_addon || part.names_values_file(path));
    let encrypted = named.filter_map(|(path, bytes)| Some((path.clone(), SopsFile::detect(path, bytes.expose())?)));
    // A name with expressions may fit resources and manifests too, which are never read as values.
    let is_among_objects = is_beside_addon || snapshot.format == Format::Manifests;
    encrypted.filter(|(_, file)| !(is_among_objects && file.documents().iter().any(is_resource))).collect()
}

fn replace(
    files: &mut Files,
    opened: Vec<(String, SopsFile, Result<Sensitive, Failure>)>,
) -> BTreeMap<String, Encrypted> {
    let mut encrypted = BTreeMap::new();
    for (path, file, plain) in opened {
        let failure = plain.map(|plain| files.insert(path.clone(), plain)).err();
        encrypted.insert(path, Encrypted { file, failure });
    }
    encrypted
}
