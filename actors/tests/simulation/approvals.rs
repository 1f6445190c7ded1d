//! An approval is for what a person was shown: one revision, with its inputs, in one stage.

use muster_actors::{
    api::{ResourceKind, decision_log::StoredAction},
    model::Action,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{hub::Hub, world::*};

const BARE: Action = Action::Approve {
    revision: None,
    stage: None,
    skip_soak: false,
    ignore_windows: false,
    allow_deletes: false,
    hotfix: false,
};

fn two_approvals() -> Value {
    json!({"stages": [{"name": "canary", "approval": true}, {"name": "prod", "approval": true}]})
}

fn one_approval() -> Value {
    json!({"stages": [{"name": "prod", "approval": true}]})
}

fn edit(plan: &mut Plan, cluster: &str, version: &str) {
    plan.cluster(cluster, json!({"addons": {"web": {"values": {"version": version}}}}));
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_advice_names_the_revision_and_the_stage() {
    let plan = Plan::new(&["prod"], one_approval());
    let report = World::new(&plan).apply(&plan).await;
    let line = target(&report, "prod/web");
    let advice = format!("`muster approve web --revision {} --stage prod`", line.desired_revision);
    assert!(line.message.contains(&advice), "{line:?}");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_bare_approval_covers_only_a_revision_that_a_run_has_reported() {
    let mut plan = Plan::new(&["prod"], one_approval());
    let world = World::converged(&plan).await;
    world.apply(plan.version("web", "reviewed")).await;
    let moved = plan.clone().version("web", "unseen").clone();
    assert_eq!(states(&*world.decide(&moved, BARE).await), "prod/web=Failed:NotReported");
    assert_eq!(states(&*world.decide(&plan, BARE).await), "prod/web=Decided:Approved");
    assert_eq!(states(&*world.apply(&moved).await), "prod/web=Held:ApprovalRequired");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_bare_approval_opens_one_stage_even_beside_an_operator_that_finishes_it_at_once() {
    let plan = Plan::new(&["canary-1", "canary-2", "prod"], two_approvals());
    let world = World::new(&plan);
    let mut operator = world.operator(&plan);
    operator.settled().await;
    // The operator installs both clusters while the second has yet to take the approval.
    world.cluster("canary-2").set_latency(SECOND / 10);
    let report = world.decide(&plan, BARE).await;
    assert!(!states(&report).contains("Failed"), "{}", explain(&report));
    let report = operator.settles_as("canary-1/web=Healthy canary-2/web=Healthy prod/web=Held:ApprovalRequired").await;
    assert!(report.clusters.iter().all(|cluster| cluster.problems.is_empty()), "{report:#?}");

    world.decide(&plan, BARE).await;
    operator.shows("prod/web=Healthy").await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_clusters_own_edit_needs_an_approval_of_its_own() {
    let mut plan = Plan::new(&["prod-1", "prod-2"], one_approval());
    let world = World::converged(&plan).await;
    edit(&mut plan, "prod-2", "first");
    assert_eq!(states(&*world.apply(&plan).await), "prod-1/web=Healthy prod-2/web=Held:ApprovalRequired");
    world.decide(&plan, BARE).await;
    world.apply(&plan).await;
    edit(&mut plan, "prod-2", "second");
    world.apply(&plan).await;
    assert_eq!(world.runs("prod-2", "web"), "first");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_approval_covers_only_the_edits_and_removals_that_were_shown() {
    let mut plan = Plan::new(&["prod-1", "prod-2"], one_approval());
    let world = World::converged(&plan).await;
    edit(&mut plan, "prod-2", "shown");
    assert_eq!(states(&*world.decide(&plan, BARE).await), "prod-2/web=Failed:NotReported");
    world.apply(&plan).await;
    edit(&mut plan, "prod-2", "unseen");
    assert_eq!(states(&*world.approve(&plan, false).await), "prod-2/web=Failed:NotReported");

    let disabled = json!({"addons": {"web": {"enabled": false}}});
    world.apply(plan.cluster("prod-2", disabled.clone())).await;
    world.decide(&plan, BARE).await;
    let report = world.apply(plan.cluster("prod-1", disabled)).await;
    assert_eq!(states(&report), "prod-1/web=Held:ApprovalRequired prod-2/web=Removed");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_edit_does_not_ride_on_the_approval_of_a_revision() {
    let mut plan = Plan::new(&["prod-1", "prod-2"], one_approval());
    let world = World::converged(&plan).await;
    world.apply(plan.version("web", "v2")).await;
    world.decide(&plan, BARE).await;
    edit(&mut plan, "prod-2", "unseen");
    assert_eq!(states(&*world.apply(&plan).await), "prod-1/web=Healthy prod-2/web=Held:ApprovalRequired");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_revision_is_not_approved_together_with_an_edit_that_no_run_has_reported() {
    let mut plan = Plan::new(&["prod-1", "prod-2"], one_approval());
    let world = World::converged(&plan).await;
    world.apply(plan.version("web", "v2")).await;
    // The first edit follows a run that reported none, and the second a run that reported another.
    for version in ["first", "second"] {
        edit(&mut plan, "prod-2", version);
        for report in [world.decide(&plan, BARE).await, world.approve(&plan, false).await] {
            assert_eq!(target(&report, "prod-2/web").reason, "NotReported");
        }
        assert_eq!(states(&*world.apply(&plan).await), "prod-1/web=Healthy prod-2/web=Held:ApprovalRequired");
    }
    world.decide(&plan, BARE).await;
    world.apply(&plan).await;
    assert_eq!(world.runs("prod-2", "web"), "second");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_cluster_that_missed_an_approval_needs_its_own_unless_it_is_new() {
    let mut plan = Plan::new(&["prod-1", "prod-2"], one_approval());
    let world = World::converged(&plan).await;
    world.cluster("prod-2").set_reachable(false);
    world.approve(plan.version("web", "v2"), false).await;
    world.cluster("prod-2").set_reachable(true);
    edit(&mut plan, "prod-2", "unseen");
    let report = world.apply(plan.cluster("prod-3", json!({"environment": "prod"}))).await;
    assert_eq!(states(&report), "prod-1/web=Healthy prod-2/web=Held:ApprovalRequired prod-3/web=Healthy");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn on_a_hub_an_approval_covers_no_later_edit_of_a_cluster() {
    let mut plan = Plan::new(&["prod-1", "prod-2"], one_approval());
    let (world, hub) = (World::converged(&plan).await, Hub::new("hub", plan.version("web", "v2")));
    let operator = hub.operator(&world);
    operator.comes_to("prod-1/web=Held:ApprovalRequired prod-2/web=Held:ApprovalRequired").await;
    hub.decide(StoredAction::Pause, &["prod-2"]);
    hub.decide(StoredAction::Approve(hub.approval()), &[]);
    for version in ["beside the revision", "by itself"] {
        sleep(2 * SECOND).await;
        edit(&mut plan, "prod-2", version);
        hub.state().hub.resources.get_mut(&(ResourceKind::Cluster, "prod-2".into())).unwrap().edited = Some(now());
        hub.put(&plan);
        hub.decide(StoredAction::Resume { take_over: false }, &[]);
        operator.comes_to("prod-1/web=Healthy prod-2/web=Held:ApprovalRequired").await;
        hub.decide(StoredAction::Approve(hub.approval()), &[]);
        operator.comes_to("prod-1/web=Healthy prod-2/web=Healthy").await;
        assert_eq!(world.runs("prod-2", "web"), version);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_rotation_is_staged_like_any_change_and_spares_a_later_install() {
    let stages = json!([{"name": "test"}, {"name": "prod", "approval": true}]);
    let mut plan = Plan::new(&["test", "prod"], json!({"stages": stages}));
    let world = World::new(&plan);
    world.apply(&plan).await;
    world.decide(&plan, BARE).await;
    world.apply(&plan).await;
    let rotations = |report: &muster_actors::model::Report| -> Vec<_> {
        report.targets().map(|(_, line)| line.record.as_ref().unwrap().history[0].digests.rotation.is_some()).collect()
    };

    world.decide(&plan, Action::Rotate).await;
    let report = world.apply(plan.cluster("test-new", json!({"environment": "test"}))).await;
    assert_eq!(states(&report), "test/web=Healthy test-new/web=Healthy prod/web=Held:ApprovalRequired");
    assert_eq!(rotations(&report), [true, false, false]);
    world.decide(&plan, BARE).await;
    assert_eq!(rotations(&*world.apply(&plan).await), [true, false, true]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn on_a_hub_an_approval_covers_no_later_edit_that_has_no_time() {
    let mut plan = Plan::new(&["prod-1", "prod-2"], one_approval());
    edit(&mut plan, "prod-2", "its own");
    let (world, hub) = (World::converged(&plan).await, Hub::new("hub", plan.version("web", "v2")));
    plan.addon("web", json!({"values": {"size": "l"}}));
    hub.put(&plan);
    let operator = hub.operator(&world);
    operator.comes_to("prod-1/web=Held:ApprovalRequired prod-2/web=Held:ApprovalRequired").await;
    hub.decide(StoredAction::Pause, &[]);
    hub.decide(StoredAction::Approve(hub.approval()), &[]);

    hub.put(plan.cluster("prod-2", json!({"addons": null})));
    hub.decide(StoredAction::Resume { take_over: false }, &[]);
    operator.comes_to("prod-1/web=Healthy prod-2/web=Held:ApprovalRequired").await;
    assert_eq!(world.runs("prod-2", "web"), "its own");
}
