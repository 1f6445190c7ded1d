//! `render`: the manifests, to standard output or to files.

use std::{
    fs,
    io::{self, Write as _},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use clap::Args;
use muster::{Manifests, RenderConfig, Rendering};

use super::{
    args::{Input, Offline},
    memory,
    outcome::Exit,
    output::terminal::{Terminal, count},
    signals::Signals,
};

#[derive(Args)]
pub struct Render {
    /// Write DIR/CLUSTER/ADDON.yaml instead of printing
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Print the targets that render even if others fail. --output-dir always writes them
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    offline: Offline,
    /// Print placeholders for all that is secret or generated, and do without absent Secrets
    #[arg(long)]
    stub_secrets: bool,
    #[command(flatten)]
    input: Input,
}

/// Unless it is asked to, it prints nothing if a target fails, so that a pipe never gets part of the fleet.
pub async fn render(args: Render, terminal: &Terminal, mut signals: Signals) -> Result<Exit> {
    memory::keep_freed_pages_for(0);
    let files = args.input.files().stub_secrets(args.stub_secrets);
    let resources = signals.blocking(move || files.load()).await??;
    let mut config = RenderConfig::default();
    config.options = args.input.options();
    config.trust.allow_credential_helpers.clone_from(&args.input.allow_credential_helpers);
    config.kube_version = args.offline.kube_version;
    config.api_versions = args.offline.api_versions;
    config.stub_secrets = args.stub_secrets;
    let Rendering { targets, error, .. } = signals.unless(muster::render_each(&resources, &config)).await??;
    let error = match error {
        Some(error) if targets.is_empty() => return Err(error.into()),
        Some(error) if !args.keep_going && args.output_dir.is_none() => {
            terminal.note(&format!("--keep-going prints the {} with no error", count(targets.len(), "target")));
            return Err(error.into());
        }
        error => error,
    };
    if targets.is_empty() {
        terminal.note("nothing to render: no add-on is selected for these clusters");
    }
    let terminal = terminal.clone();
    // A pager may leave the output blocked for long, and Ctrl-C must still work.
    signals.blocking(move || write(&targets, args.output_dir.as_deref(), &terminal)).await??;
    error.map_or(Ok(Exit::Done), |error| Err(error.into()))
}

fn write(targets: &[Manifests], folder: Option<&Path>, terminal: &Terminal) -> Result<()> {
    let Some(folder) = folder else { return targets.iter().try_for_each(|target| terminal.print(&target.to_yaml())) };
    for target in targets {
        let cluster = folder.join(file_name(&target.cluster));
        let path = cluster.join(format!("{}.yaml", target.addon));
        save(&cluster, &path, &target.to_yaml()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    terminal.note(&format!("wrote {} to {}", count(targets.len(), "file"), folder.display()));
    Ok(())
}

/// Writes the file whole or not at all. Only its owner can read it, as it may hold Secrets.
fn save(folder: &Path, path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

/// A cluster from `--context` may be called anything, such as `arn:aws:eks:…:cluster/prod`.
fn file_name(cluster: &str) -> String {
    let name = cluster.replace('/', "_");
    if name.starts_with('.') { format!("_{name}") } else { name }
}
