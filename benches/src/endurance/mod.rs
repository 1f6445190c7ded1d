//! A hub under commits, decisions, drift and API server restarts, for long enough that a leak would show.

mod fleet;
mod services;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep};

use self::{
    fleet::{HUB, MEMBERS},
    services::Services,
};
use crate::{
    nodes::Nodes,
    planes::{Api, Planes, path},
    process::{Process, command, run},
    rest::install_crds,
    setting,
    table::{Table, median},
    workload::REFERENCE,
};

/// These intervals are in seconds. Drift is caused every second.
const EDIT_EVERY: usize = 5;
const SAMPLE_EVERY: usize = 7;
const HOLD_EVERY: usize = 67;
const RESTART_EVERY: usize = 180;

/// An edit is approved for prod this many edits later.
const APPROVAL_LAG: usize = 8;
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Counts {
    commits: usize,
    decisions: usize,
    drifts: usize,
    restarts: usize,
}

pub async fn measure(table: &mut Table) -> Result<()> {
    let minutes = setting("BENCH_MINUTES", 60)?;
    let servers = [&[HUB], &MEMBERS[..]].concat();
    let (planes, mut nodes, mut members) = (Planes::start(&servers).await?, Nodes::default(), Vec::new());
    for name in MEMBERS {
        let member = planes.admin(name).await?;
        nodes.add(&member);
        members.push(member);
    }
    install_crds(&planes).await?;
    let services = Services::start(&planes).await?;
    let mut addons = fleet::create(&planes, &services).await?;
    let listen = format!("--listen {} --webhook-listen {}", services.metrics, services.webhooks);
    let flags = format!("run --namespace {HUB} {listen}");
    let mut operator = Process::start(&planes, command(&planes, "muster", &flags)?)?;
    converge(&planes, &members, &addons, &mut operator).await?;

    let config_maps: Vec<_> = REFERENCE.all().into_iter().filter(|object| object["kind"] == "ConfigMap").collect();
    let (mut samples, mut counts) = (<[Vec<f64>; 4]>::default(), Counts::default());
    let (mut ticks, began) = (interval(Duration::from_secs(1)), Instant::now());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for tick in (1..).take_while(|_| began.elapsed().as_secs() < 60 * minutes as u64) {
        ticks.tick().await;
        if tick % SAMPLE_EVERY == 0 {
            let [descriptors, threads] = [operator.count("fd")?, operator.count("task")?].map(|count| count as f64);
            let now = [operator.mib("VmRSS")?, descriptors, threads, operator.metric("muster_tasks")?];
            for (series, value) in samples.iter_mut().zip(now) {
                series.push(value);
            }
            if tick % (10 * SAMPLE_EVERY) == 0 {
                eprintln!("  {} s: MiB, descriptors, threads and tasks are {now:.0?}", began.elapsed().as_secs());
            }
        }
        if tick % EDIT_EVERY == 0 {
            addons[counts.commits % REFERENCE.addons]["spec"]["values"] = json!({"release": format!("r{tick}")});
            fleet::commit(&services, &addons).await?;
            services.announce_push().await?;
            counts.commits += 1;
            if let Some(earlier) = counts.commits.checked_sub(APPROVAL_LAG) {
                counts.decisions += usize::from(approve(&planes, &addons[earlier % REFERENCE.addons]).await);
            }
        }
        if tick % HOLD_EVERY == 0 {
            let hold = ["freeze --stage prod --for 5s", "pause --all --for 5s"][tick / HOLD_EVERY % 2];
            counts.decisions += usize::from(decide(&planes, hold).await);
        }
        let (uri, edit) =
            (path("apps", &config_maps[tick * 7 % config_maps.len()]), json!({"data": {"config": "drifted"}}));
        // The first request after a restart may meet a dead connection.
        counts.drifts +=
            usize::from(members[tick % MEMBERS.len()].patch(&uri, "merge-patch+json", &edit).await.is_ok());
        if tick % RESTART_EVERY == 0 {
            planes.restart(servers[counts.restarts % servers.len()]).await?;
            counts.restarts += 1;
        }
    }
    converge(&planes, &members, &addons, &mut operator).await?;

    let (Counts { commits, decisions, drifts, restarts }, messages) = (counts, services.messages()?);
    table.add(
        &format!("A hub for {minutes} min"),
        format!("{commits} commits, {decisions} decisions, {messages} messages, {drifts} drifts, {restarts} restarts"),
        "a decision for every other commit, and a message for each",
        2 * decisions >= commits && messages >= commits,
    );
    for (name, series) in ["MiB", "descriptors", "threads", "tasks"].into_iter().zip(samples) {
        // In the first sixth, the histories and caches fill.
        let sixth = (series.len() / 6).max(1);
        // Threads for blocking work come and go. A leak would raise their lowest count.
        let level =
            |part: &[f64]| if name == "threads" { part.iter().copied().fold(f64::MAX, f64::min) } else { median(part) };
        let (early, late) = (level(&series[sixth..2 * sixth]), level(&series[series.len() - sixth..]));
        let measured = format!("{early:.0} in the second sixth, {late:.0} in the last");
        table.add(&format!("There, {name}"), measured, "at most 10% more", late <= early * 1.1);
    }
    Ok(())
}

/// Gives whether the hub took the decision. It refuses an approval while nothing waits.
async fn decide(planes: &Planes, decision: &str) -> bool {
    run(planes, "muster", &format!("{decision} --namespace {HUB}")).await.is_ok()
}

async fn approve(planes: &Planes, addon: &Value) -> bool {
    decide(planes, &format!("approve {} --stage prod", addon["metadata"]["name"].as_str().unwrap_or_default())).await
}

/// Approves what waits, until every member has each add-on's latest ConfigMaps and is healthy.
async fn converge(planes: &Planes, members: &[Api], addons: &[Value], operator: &mut Process) -> Result<()> {
    let began = Instant::now();
    for addon in addons {
        let (name, release) = (addon["metadata"]["name"].as_str(), addon["spec"]["values"]["release"].as_str());
        let objects = REFERENCE.objects_of(name.unwrap_or_default(), release.unwrap_or("r1"));
        for member in members {
            for object in objects.iter().filter(|object| object["kind"] == "ConfigMap") {
                let uri = path("apps", object);
                while !member.get(&uri).await.is_ok_and(|live| live["data"] == object["data"]) {
                    ensure!(began.elapsed() < PATIENCE, "{uri} did not converge:\n{}", operator.log());
                    approve(planes, addon).await;
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
    }
    operator.until_healthy(members.len() * addons.len()).await
}
