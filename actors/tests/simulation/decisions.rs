//! Approvals, pauses and rollbacks.

use muster_actors::{
    api::{Reason, State},
    model::{Action, Decision, Failure, Mode, Options},
    role::Role,
};
use serde_json::json;
use tokio::time::sleep;

use crate::world::*;

fn approve(revision: Option<&str>, stage: Option<&str>, skip_soak: bool) -> Action {
    let (revision, stage) = (revision.map(Into::into), stage.map(Into::into));
    Action::Approve { revision, stage, skip_soak, ignore_windows: false, allow_deletes: false, hotfix: false }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_approval_is_for_one_revision_and_stage_and_outlives_the_command() {
    let stages = json!({"stages": [{"name": "qa", "approval": true}, {"name": "prod", "approval": true}]});
    let mut plan = Plan::new(&["qa", "prod"], stages);
    let world = World::new(&plan);
    let held = world.apply(&plan).await;
    assert_eq!(states(&held), "qa/web=Held:ApprovalRequired prod/web=Waiting:EarlierStage");
    let writes = world.writes("qa");
    let wrong = world.decide(&plan, approve(Some("0000"), Some("qa"), false)).await;
    assert_eq!((states(&wrong), world.writes("qa")), ("qa/web=Failed:OtherRevision".into(), writes));
    assert_eq!(world.object_writes("qa"), 0);

    world.decide(&plan, approve(Some(&target(&held, "qa/web").desired_revision), Some("qa"), false)).await;
    assert_eq!(states(&*world.apply(&plan).await), "qa/web=Healthy prod/web=Held:ApprovalRequired");
    assert_eq!(states(&*world.decide(&plan, approve(None, None, false)).await), "prod/web=Decided:Approved");
    assert_eq!(states(&*world.apply(&plan).await), "qa/web=Healthy prod/web=Healthy");
    assert!(states(&*world.apply(plan.version("web", "v2")).await).starts_with("qa/web=Held:ApprovalRequired"));
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_running_operator_sees_an_approval_and_only_skip_soak_cuts_the_soak_short() {
    let stages = json!({"stages": [{"name": "test", "soak": "24h"}, {"name": "prod", "approval": true}]});
    let plan = Plan::new(&["test", "prod"], stages);
    let world = World::new(&plan);
    let mut operator = world.operator(&plan);
    operator.shows("Soaking").await;
    world.decide(&plan, approve(None, None, false)).await;
    sleep(MINUTE).await;
    assert_eq!(world.runs("prod", "web"), "");
    world.decide(&plan, approve(None, None, true)).await;
    operator.settles_as("test/web=Healthy prod/web=Healthy").await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_pause_needs_no_source_outlasts_revisions_and_binds_new_clusters() {
    let mut plan = Plan::new(&["a"], json!({}));
    let world = World::converged(&plan).await;
    let mut broken = plan.clone();
    broken.addon("web", json!({"source": {"inline": null, "path": "missing"}}));
    assert_eq!(states(&*world.decide(&broken, Action::Pause).await), "a/web=Decided:Paused");

    let mut operator = world.operator(plan.version("web", "v2").cluster("b", json!({})));
    let report = operator.settles_as("a/web=Paused:Paused b/web=Paused:Paused").await;
    assert!(target(&report, "a/web").message.contains("(because)"));
    assert_eq!((world.runs("a", "web"), world.writes("b")), ("v1".into(), 0));
    world.decide(&plan, Action::Resume { take_over: false }).await;
    operator.settles_as("a/web=Healthy b/web=Healthy").await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_failure_returns_every_cluster_that_took_the_revision_and_holds_it_until_retry() {
    let stages = json!({"stages": [{"name": "test", "soak": "1m"}, {"name": "qa"}, {"name": "prod"}]});
    let mut plan = Plan::new(&["test", "qa", "prod"], stages);
    let world = World::converged(plan.addon("web", json!({"onFailure": "Rollback"}))).await;
    world.cluster("qa").set_readiness(|deployment| image(deployment) != "v2");
    let untouched = world.writes("prod");
    let rolled_back = "test/web=Held:RolledBack qa/web=Failed:RolledBack prod/web=Held:RolledBack";
    assert_eq!(states(&*world.apply(plan.version("web", "v2")).await), rolled_back);
    assert_eq!(["test", "qa"].map(|cluster| world.runs(cluster, "web")), ["v1", "v1"]);

    let writes = world.writes("test");
    assert_eq!(states(&*world.apply(&plan).await), rolled_back);
    assert_eq!((world.writes("test"), world.writes("prod")), (writes, untouched));

    world.cluster("qa").set_readiness(|_| true);
    world.decide(&plan, Action::Retry).await;
    assert_eq!(states(&*world.apply(&plan).await), "test/web=Healthy qa/web=Healthy prod/web=Healthy");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_rejection_lapses_with_its_revision() {
    let mut plan = Plan::new(&["a"], json!({}));
    let world = World::converged(plan.addon("web", json!({"onFailure": "Rollback"}))).await;
    world.refuse_deployments("a", Some(422));
    let mut operator = world.operator(plan.addon("web", json!({"values": {"version": "v2"}})));
    operator.until(|report| report.settled && target(report, "a/web").state == State::Failed).await;
    world.refuse_deployments("a", None);
    operator.settles_as("a/web=Failed:RolledBack").await;
    for version in ["v3", "v2"] {
        operator.update(plan.version("web", version));
        operator.settles_as("a/web=Healthy").await;
        assert_eq!(world.runs("a", "web"), version);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_later_outage_a_new_cluster_or_a_change_to_one_cluster_rolls_nothing_back() {
    let mut plan = Plan::new(&["a", "b", "c"], json!({}));
    let world = World::converged(plan.addon("web", json!({"onFailure": "Rollback"}))).await;
    world.apply(plan.version("web", "v2")).await;
    ["b", "new"].iter().for_each(|cluster| world.cluster(cluster).set_readiness(|_| false));
    plan.cluster("new", json!({})).cluster("c", json!({"addons": {"web": {"values": {"version": "bad"}}}}));
    assert_eq!(states(&*world.apply(&plan).await).matches("Failed").count(), 3);
    assert_eq!(["a", "b", "c", "new"].map(|cluster| world.runs(cluster, "web")), ["v2", "v2", "bad", "v2"]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_cluster_that_was_away_is_rolled_back_when_it_returns() {
    let mut plan = Plan::new(&["p-a", "p-b"], json!({"stages": [{"name": "p", "maxConcurrent": 2}]}));
    let world = World::converged(plan.addon("web", json!({"onFailure": "Rollback"}))).await;
    world.cluster("p-a").set_readiness(|deployment| image(deployment) != "v2");
    let mut operator = world.operator(plan.version("web", "v2"));
    operator.shows("b/web=Healthy").await;
    world.cluster("p-b").set_reachable(false);
    operator.shows("a/web=Failed:RolledBack").await;
    drop(operator);
    world.cluster("p-b").set_reachable(true);
    world.operator(&plan).settles_as("p-a/web=Failed:RolledBack p-b/web=Held:RolledBack").await;
    assert_eq!(world.runs("p-b", "web"), "v1");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn rollback_goes_one_revision_back_once_and_to_a_named_one_with_no_source() {
    let mut plan = Plan::new(&["a"], json!({}));
    let world = World::new(&plan);
    let first = target(&*world.apply(&plan).await, "a/web").revision.clone();
    let back = async |plan: &Plan, to: Option<&str>| {
        (
            states(&*world.decide(plan, Action::Rollback { to: to.map(Into::into), allow_deletes: false }).await),
            world.runs("a", "web"),
        )
    };
    assert_eq!(back(&plan, None).await, ("a/web=Failed:NoEarlierRevision".into(), "v1".into()));
    world.apply(plan.version("web", "v2")).await;
    world.apply(plan.version("web", "v3")).await;
    for _ in 0..2 {
        assert_eq!(back(&plan, None).await, ("a/web=Decided:RolledBack".into(), "v2".into()));
    }
    assert_eq!(states(&*world.apply(&plan).await), "a/web=Held:RolledBack");

    let mut broken = plan.clone();
    broken.addon("web", json!({"source": {"inline": null, "path": "missing"}}));
    assert_eq!(back(&broken, Some("0000")).await, ("a/web=Failed:NoSuchRevision".into(), "v2".into()));
    assert_eq!(back(&broken, Some(&first)).await, ("a/web=Decided:RolledBack".into(), "v1".into()));
    assert_eq!(states(&*world.apply(&plan).await), "a/web=Held:RolledBack");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_operator_carries_out_a_rollback_of_its_own_targets() {
    let mut plan = Plan::new(&["a"], json!({}));
    let world = World::converged(&plan).await;
    let mut operator = world.operator(plan.version("web", "v2"));
    operator.settles_as("a/web=Healthy").await;
    let report = world.decide(&plan, Action::Rollback { to: None, allow_deletes: false }).await;
    assert_eq!(target(&report, "a/web").state, State::Decided);
    operator.settles_as("a/web=Held:RolledBack").await;
    assert_eq!(world.runs("a", "web"), "v1");
    world.decide(&plan, Action::Retry).await;
    operator.settles_as("a/web=Healthy").await;
    assert_eq!(world.runs("a", "web"), "v2");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn retry_ends_an_operators_back_off() {
    let plan = Plan::new(&["a"], json!({}));
    let world = World::new(&plan);
    world.refuse_deployments("a", Some(422));
    let mut operator = world.operator(&plan);
    operator.shows("Failed").await;
    world.refuse_deployments("a", None);
    let asked = tokio::time::Instant::now();
    world.decide(&plan, Action::Retry).await;
    operator.settles_as("a/web=Healthy").await;
    assert!(asked.elapsed() < SECOND);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn approved_deletions_do_not_cover_a_later_change_to_the_cluster() {
    let mut plan = Plan::new(&["a"], json!({}));
    let world = World::converged(plan.config_maps("web", 0..30)).await;
    plan.cluster("a", json!({"values": {"prefix": "x"}}));
    let mut operator =
        world.operator(plan.config_maps("web", (0..12).map(|n| format!("${{{{ cluster.values.prefix }}}}{n}"))));
    assert_eq!(target(&*operator.settled().await, "a/web").state, State::Held);
    world
        .decide(
            &plan,
            Action::Approve {
                revision: None,
                stage: None,
                skip_soak: false,
                ignore_windows: false,
                allow_deletes: true,
                hotfix: false,
            },
        )
        .await;
    operator.settles_as("a/web=Healthy").await;

    operator.update(plan.cluster("a", json!({"values": {"prefix": "y"}})));
    assert_eq!(target(&*operator.settled().await, "a/web").state, State::Held);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_rollback_that_deletes_most_objects_is_held_until_it_is_asked_for_with_allow_deletes() {
    let mut plan = Plan::new(&["a"], json!({}));
    let world = World::converged(plan.config_maps("web", 0..1)).await;
    let mut operator = world.operator(plan.config_maps("web", 0..30));
    operator.settles_as("a/web=Healthy").await;
    world.decide(&plan, Action::Rollback { to: None, allow_deletes: false }).await;
    let held = operator.until(|report| report.settled && target(report, "a/web").state == State::Held).await;
    assert!(world.cluster("a").find("ConfigMap", "29").is_some(), "{}", states(&held));

    world.decide(&plan, Action::Rollback { to: None, allow_deletes: true }).await;
    operator.settles_as("a/web=Held:RolledBack").await;
    assert!(world.cluster("a").find("ConfigMap", "29").is_none());
    assert!(world.cluster("a").find("ConfigMap", "0").is_some(), "the rollback removed the add-on");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_render_that_fails_in_a_later_stage_recalls_the_revision_from_the_earlier_ones() {
    let mut plan = Plan::new(&["test", "prod"], json!({"stages": [{"name": "test", "soak": "1m"}, {"name": "prod"}]}));
    plan.addon("web", json!({"onFailure": "Rollback", "source": {"inline": null, "path": "chart"}}));
    let world = World::new(&plan);
    let template =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: x}, data: {v: {{ .Values.version }}, c: {{ .Values.c }}}}";
    world.sources.set_chart("chart", template);
    let mut operator = world.operator(plan.addon("web", json!({"values": {"c": "${{ cluster.name }}"}})));
    operator.settled().await;
    operator.update(plan.version("web", "v2"));
    operator.shows("Soaking").await;
    world.sources.fail_renders("chart", Some(Failure::permanent(Reason::RenderFailed, "no such template")));
    let report = operator.settles_as("test/web=Held:RolledBack prod/web=Failed:RolledBack").await;
    assert!(target(&report, "prod/web").message.contains("no such template"));
    assert_eq!(world.cluster("test").find("ConfigMap", "x").unwrap().1["data"]["v"], "v1");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_rollback_passes_over_a_revision_that_hung_but_not_one_that_nobody_waited_for() {
    let mut plan = Plan::new(&["a"], json!({}));
    let world = World::converged(plan.addon("web", json!({"onFailure": "Rollback"}))).await;
    world.cluster("a").set_readiness(|deployment| image(deployment) == "v1");
    world.once(plan.version("web", "v2"), |options| options.no_wait = true).await;
    sleep(60 * MINUTE).await;
    world.once(plan.version("web", "hung"), |options| options.no_wait = true).await;
    assert_eq!(states(&*world.apply(plan.version("web", "bad")).await), "a/web=Failed:RolledBack");
    assert_eq!(world.runs("a", "web"), "v2");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_approval_that_was_used_lapses_with_its_revision() {
    let stages = json!({"stages": [{"name": "test", "soak": "24h"}, {"name": "prod", "approval": true}]});
    let mut plan = Plan::new(&["test", "prod"], stages);
    let world = World::converged(&plan).await;
    world.approve(plan.version("web", "v2"), true).await;
    assert_eq!(states(&*world.apply(&plan).await), "test/web=Healthy prod/web=Healthy");
    world.decide(&plan, Action::Rollback { to: None, allow_deletes: false }).await;
    world.apply(plan.version("web", "v1")).await;

    assert_eq!(states(&*world.apply(plan.version("web", "v2")).await), "test/web=Healthy prod/web=Waiting:Soaking");
    let report = world.once(&plan, |options| options.skip_soak = true).await;
    assert_eq!(states(&report), "test/web=Healthy prod/web=Held:ApprovalRequired");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn resume_fails_while_a_paused_cluster_keeps_the_pause_for_all() {
    let mut plan = Plan::new(&["a", "b"], json!({}));
    let world = World::converged(&plan).await;
    world.decide(&plan, Action::Pause).await;
    let report = world.decide(plan.cluster("a", json!({"paused": true})), Action::Resume { take_over: false }).await;
    assert_eq!(states(&report), "a/web=Failed:StillPaused b/web=Decided:Resumed");
    assert!(target(&report, "a/web").message.contains("a records that"));
    assert_eq!(states(&*world.apply(&plan).await), "a/web=Paused:Paused b/web=Paused:Paused");

    world.decide(plan.cluster("a", json!({"paused": false})), Action::Resume { take_over: false }).await;
    assert_eq!(states(&*world.apply(&plan).await), "a/web=Healthy b/web=Healthy");
}

/// The clusters that recorded it, and the refusals.
async fn decide(engine: &Engine, decision: Decision) -> (String, Vec<String>) {
    let mut options = Options::default();
    options.mode = Mode::Run;
    options.decide(decision).unwrap();
    let decided = engine.system.decide("web".into(), options).await.unwrap();
    (decided.recorded.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "), decided.refused)
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_running_engine_records_a_hosts_decisions_about_its_latest_resources() {
    let mut plan =
        Plan::new(&["test", "prod"], json!({"stages": [{"name": "test"}, {"name": "prod", "approval": true}]}));
    let world = World::converged(&plan).await;
    let mut operator = world.operator(&plan);
    operator.settled().await;
    let of = |action| Decision::new("web", action);

    let waiting = world.once(plan.version("web", "v2"), |options| options.mode = Mode::Observe).await;
    operator.update(&plan);
    let revision = Some(target(&waiting, "prod/web").desired_revision.clone());
    let approve = Action::Approve {
        revision,
        stage: None,
        skip_soak: false,
        ignore_windows: false,
        allow_deletes: false,
        hotfix: false,
    };
    assert_eq!(decide(&operator, of(approve)).await, ("prod".into(), vec![]));
    operator.settles_as("test/web=Healthy prod/web=Healthy").await;

    operator.system.inject_panic(Role::ClusterSelector);
    let back = of(Action::Rollback { to: None, allow_deletes: false }).on(["prod"]);
    assert_eq!(decide(&operator, back).await, ("prod".into(), vec![]));
    assert_eq!([world.runs("test", "web"), world.runs("prod", "web")], ["v2", "v1"]);

    world.cluster("test").set_reachable(false);
    operator.shows("test/web=Unreachable").await;
    let (recorded, refused) = decide(&operator, of(Action::Pause)).await;
    assert!(recorded == "prod" && refused[0].starts_with("test/web: "), "{recorded} {refused:?}");
    drop(operator);
    world.cluster("test").set_reachable(true);
    world.operator(&plan).settles_as("test/web=Paused:Paused prod/web=Paused:Paused").await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_approval_that_is_left_on_a_paused_cluster_lapses_when_its_stage_goes_on() {
    let mut plan = Plan::new(&["prod-a", "prod-b"], json!({"stages": [{"name": "prod", "approval": true}]}));
    let world = World::converged(&plan).await;
    world.approve(plan.version("web", "v2"), false).await;
    world.apply(plan.cluster("prod-b", json!({"paused": true}))).await;
    world.approve(plan.version("web", "v3"), false).await;
    world.apply(&plan).await;
    assert_eq!(world.runs("prod-a", "web"), "v3");

    plan.version("web", "v2");
    for paused in [true, false] {
        let report = world.apply(plan.cluster("prod-b", json!({"paused": paused}))).await;
        assert!(states(&report).starts_with("prod-a/web=Held:ApprovalRequired"), "{}", states(&report));
    }
    world.decide(&plan, approve(None, None, false)).await;
    assert_eq!(states(&*world.apply(&plan).await), "prod-a/web=Healthy prod-b/web=Healthy");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn skipping_the_soak_of_a_removal_skips_none_of_a_revision() {
    let stages = json!({"stages": [{"name": "test", "soak": "1h"}, {"name": "prod"}]});
    let mut plan = Plan::new(&["test", "prod-a", "prod-b"], stages);
    let world = World::converged(&plan).await;
    world.decide(plan.select("web", &["test", "prod-a"]), approve(None, None, true)).await;
    plan.version("web", "v2").cluster("prod-b", json!({"paused": true}));
    let report = world.apply(&plan).await;
    assert_eq!(states(&report), "test/web=Healthy prod-a/web=Waiting:Soaking prod-b/web=Paused:Paused");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_first_install_in_a_run_for_one_cluster_obeys_what_only_other_clusters_record() {
    let staged = json!({"stages": [{"name": "test"}, {"name": "prod"}]});
    let cases = [
        (Action::Freeze, Action::Thaw, "Held:Frozen"),
        (Action::Pause, Action::Resume { take_over: false }, "Paused:Paused"),
    ];
    for (fleet, (hold, end, state)) in
        [json!({}), staged].iter().flat_map(|fleet| cases.clone().map(|case| (fleet, case)))
    {
        let mut plan = Plan::new(&["test", "prod"], fleet.clone());
        let world = World::converged(&plan).await;
        world.once(&plan, |options| options.decide(Decision::for_all(hold)).unwrap()).await;
        world.cluster("prod").set_latency(SECOND / 2);
        let mut replaced = plan.clone();
        replaced.cluster("new", json!({"environment": "test"})).clusters.remove("test");
        let only_new =
            async || states(&*world.once(&replaced, |options| options.clusters = ["new".into()].into()).await);
        assert_eq!((only_new().await, world.writes("new")), (format!("new/web={state}"), 0));

        world
            .once(plan.cluster("new", json!({"environment": "test"})), |options| {
                options.decide(Decision::for_all(end)).unwrap()
            })
            .await;
        let writes = world.writes("prod");
        assert_eq!((only_new().await, world.writes("prod")), ("new/web=Healthy".into(), writes));
    }
}
