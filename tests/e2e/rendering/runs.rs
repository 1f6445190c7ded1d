//! How often Helm runs. A chart costs further runs only for the features that its render has used.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::HELMS;
use crate::support::{
    Running, TOOLS, World, eventually,
    offline::{Offline, addon, documents, manifest, path_with, write_chart, write_program},
};

/// Puts a `helm` in `folder/.bin` that notes each render, and gives a `PATH` with it.
fn counting_helm(folder: &Path, tools: &str) -> String {
    let runs = folder.join(".bin/runs");
    let script = format!("[ \"$1\" != template ] || echo >>'{}'\nexec '{tools}/helm' \"$@\"", runs.display());
    write_program(folder, ".bin/helm", &script);
    path_with(folder.join(".bin"))
}

/// The renders since the last call.
fn take_runs(folder: &Path) -> usize {
    let file = folder.join(".bin/runs");
    let runs = fs::read(&file).unwrap_or_default().len();
    fs::write(file, "").unwrap();
    runs
}

fn cluster(name: &str) -> Value {
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": {}})
}

#[test]
fn a_generator_in_a_branch_that_is_not_taken_costs_no_run() {
    let template = "{{ if .Values.on }}{{ randAlphaNum 9 }}{{ else }}it is {{ `now` }}{{ end }}";
    for tools in HELMS {
        let mut offline = Offline::default();
        offline.path = counting_helm(offline.folder(), tools).into();
        write_chart(offline.folder(), "chart", &[("templates/a.yaml", &manifest("a", template))]);
        let render = |on: bool| {
            let app = addon("app", json!({"source": {"path": "chart"}, "values": {"on": on}}));
            offline.write("fleet.yaml", &documents(&[cluster("a"), app]));
            (offline.muster(&["render", "-f", "fleet.yaml", "--stub-secrets"]).versions(), take_runs(offline.folder()))
        };
        assert_eq!(render(false), ("a=it is now".into(), 1));
        // The guard's run, the real one and two probes.
        assert_eq!(render(true), ("a=(generated)".into(), 4));
    }
}

#[test]
fn a_guarded_chart_fails_in_the_words_of_the_unchanged_one() {
    let offline = Offline::default();
    let template = "{{ if false }}{{ now }}{{ end }}{{ fail `no` }}";
    write_chart(offline.folder(), "chart", &[("templates/a.yaml", template)]);
    offline.render_one(json!({"source": {"path": "chart"}})).exits(1).says("templates/a.yaml:1:35): no");
}

#[test]
fn a_comparison_renders_what_was_edited_and_the_charts_that_may_see_its_crds() {
    let mut offline = Offline::default();
    offline.path = counting_helm(offline.folder(), TOOLS).into();
    let asks = manifest("asks", "{{ .Capabilities.APIVersions.Has `a.io/v2` }}");
    write_chart(offline.folder(), "asks", &[("templates/a.yaml", &asks)]);
    write_chart(offline.folder(), "echo", &[("templates/a.yaml", &manifest("{{ .Release.Name }}", "{{ .Values.v }}"))]);
    let fleet = |value: u8, api: &str| {
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "as.a.io"},
            "spec": {"group": "a.io", "names": {"kind": "A"}, "versions": [{"name": api, "served": true}]}});
        let echo = |name, value| addon(name, json!({"source": {"path": "echo"}, "values": {"v": value}}));
        documents(&[
            cluster("a"),
            echo("edited", value),
            echo("same", 1),
            addon("crds", json!({"source": {"inline": crd.to_string()}})),
            addon("asks", json!({"source": {"path": "asks"}, "dependsOn": [{"name": "crds"}]})),
        ])
    };
    offline.write("base.yaml", &fleet(1, "v1"));
    let compare = |head: String, change: &str| {
        offline.write("head.yaml", &head);
        offline.muster(&["diff", "-f", "head.yaml", "--base", "base.yaml"]).exits(1).says(change);
        take_runs(offline.folder())
    };
    assert_eq!(compare(fleet(2, "v1"), "~ change ConfigMap default/edited"), 2);
    assert_eq!(compare(fleet(1, "v2"), "~ change ConfigMap default/asks"), 2);
}

#[test]
fn a_lookup_that_finds_no_secret_costs_no_run() {
    for tools in HELMS {
        let world = World::new();
        let path = counting_helm(world.folder(), tools);
        let found = "{{ len (lookup `v1` `Secret` .Release.Namespace `other`) | min 1 }}";
        world.chart("app", &[&world.config_map("a", found)]);
        let apply = |edit: u8| {
            world.addon("app", json!({"values": {"edit": edit}}));
            Running::start(world.command(&["apply", "-f", "."]).env("PATH", &path)).wait().exits(0);
            take_runs(world.folder())
        };
        assert_eq!(apply(1), 1);
        world.plane.comes_to_hold(&world.config_map("a", "0"));
        world.plane.apply("other", &world.object("v1", "Secret", "other", json!({"stringData": {"a": "b"}})));
        // The guard's run, the real one and the stand-in.
        assert_eq!(apply(2), 3);
        world.plane.comes_to_hold(&world.config_map("a", "1"));
    }
}

#[test]
fn a_new_api_renders_only_the_charts_that_may_have_asked_for_it() {
    let world = World::new();
    let path = counting_helm(world.folder(), TOOLS);
    let api = world.widget("any")["apiVersion"].as_str().unwrap().to_owned();
    let (group, version) = api.split_once('/').unwrap();
    let asks = |name: &str, api: &str| {
        world.config_map(name, &format!("{{{{ $api := {api} }}}}{{{{ .Capabilities.APIVersions.Has $api }}}}"))
    };
    // The last of these does not spell out what it asks for.
    let charts = [
        ("other", "`b.example/v1`".to_owned()),
        ("named", format!("`{api}`")),
        ("built", format!("print `{group}/` `{version}`")),
    ];
    for (name, api) in &charts {
        world.chart(name, &[&asks(name, api)]);
        world.addon(name, json!({}));
    }
    let apply = |name: &str| {
        Running::start(world.command(&["apply", "-f", ".", "--addon", &world.name(name)]).env("PATH", &path))
            .wait()
            .exits(0);
        take_runs(world.folder())
    };
    assert_eq!(apply("other"), 1);
    apply("named");
    apply("built");

    world.plane.apply("other", &world.crd());
    eventually("the new API", || {
        apply("named");
        apply("built");
        ["named", "built"]
            .iter()
            .all(|name| world.plane.get(&world.config_map(name, ""))["data"] == world.config_map(name, "true")["data"])
    });
    assert_eq!(world.writes_during(|| assert_eq!(apply("other"), 0)), [""; 0]);
}

#[test]
fn a_new_api_that_leaves_the_render_as_it_is_starts_no_update() {
    let world = World::new();
    let path = counting_helm(world.folder(), TOOLS);
    let api = world.widget("any")["apiVersion"].as_str().unwrap().to_owned();
    world
        .chart("app", &[&world.config_map("a", &format!("{{{{ $_ := .Capabilities.APIVersions.Has `{api}` }}}}same"))]);
    world.addon("app", json!({}));
    let apply = || Running::start(world.command(&["apply", "-f", "."]).env("PATH", &path)).wait().exits(0);
    apply();
    take_runs(world.folder());

    world.plane.apply("other", &world.crd());
    let writes = world.writes_during(|| {
        eventually("a render for the new API", || {
            let run = apply();
            assert!(!run.stderr.contains("applying") && !run.stdout.contains("applying"), "{}", run.stderr);
            take_runs(world.folder()) > 0
        });
    });
    // The record notes that its render holds for the new APIs, which spares the next run its own.
    assert_eq!(writes.len(), 1, "{writes:?}");
    apply();
    assert_eq!(take_runs(world.folder()), 0);
}
