//! The server as clients see it.

mod client;

use client::{KEY, Kernel, frames, header};
use serde_json::{Value, json};

fn printed(text: &str) -> [Value; 1] {
    [json!({ "name": "stdout", "text": text })]
}

fn indices(output: &[Value]) -> Vec<u64> {
    output.iter().filter_map(|content| content["index"].as_u64()).collect()
}

#[test]
fn kernel_info_is_answered_before_the_language_has_started() {
    let kernel = Kernel::bind();
    let client = kernel.connect();
    let cell = client.execute("print early");
    let info = client.shell.ask("kernel_info_request", json!({}));
    assert_eq!(info, json!({ "status": "ok", "implementation": "toy", "protocol_version": "5.4" }));
    kernel.serve();
    assert_eq!(client.output(&cell), printed("early"));
}

#[test]
fn defaults_are_filled_in() {
    let kernel = Kernel::start();
    let reply = kernel.connect().shell.ask("execute_request", json!({ "code": "", "silent": null, "novel": 1 }));
    let complete = json!({
        "code": "", "silent": false, "store_history": true, "user_expressions": {},
        "allow_stdin": false, "stop_on_error": true,
    });
    assert_eq!(reply["request"]["content"], complete);
}

#[test]
fn unsigned_repeated_and_malformed_messages_are_not_executed() {
    let kernel = Kernel::start();
    let client = kernel.connect();
    let good = frames(KEY, &header("execute_request"), r#"{"code": ""}"#);
    client.shell.0.send_multipart(&good, 0).unwrap();
    assert_eq!(client.shell.receive().content["status"], "ok");

    let mut unsigned = good.clone();
    unsigned[1].clear();
    let wrong_key = frames("other", &header("execute_request"), r#"{"code": ""}"#);
    let broken = [frames(KEY, "not json", "{}"), frames(KEY, "{}", "{}"), frames(KEY, &header("comm_msg"), "[")];
    for message in [unsigned, wrong_key, good[..4].to_vec(), good[1..].to_vec(), good].into_iter().chain(broken) {
        client.shell.0.send_multipart(message, 0).unwrap();
    }
    // The next reply is to this request, so none of those got one.
    assert_eq!(client.shell.ask("execute_request", json!({ "code": "" }))["status"], "ok");
}

#[test]
fn a_request_that_cannot_be_understood_gets_an_error() {
    let kernel = Kernel::start();
    let client = kernel.connect();
    assert_eq!(client.shell.ask("novel_request", json!({}))["status"], "error");
    assert_eq!(client.shell.ask("execute_request", json!({}))["evalue"], "execute_request: missing field `code`");
}

#[test]
fn heartbeat_info_and_interrupt_work_while_a_cell_runs() {
    let kernel = Kernel::start();
    let client = kernel.connect();
    client.spin();
    client.heartbeat.send("ping", 0).unwrap();
    assert_eq!(client.heartbeat.recv_bytes(0).unwrap(), b"ping");
    assert_eq!(client.shell.ask("kernel_info_request", json!({}))["status"], "ok");
    let states = [(); 3].map(|()| client.iopub.receive().content["execution_state"].take());
    assert_eq!(states, ["busy", "idle", "busy"]);
    assert_eq!(client.control.ask("interrupt_request", json!({}))["status"], "ok");
    assert_eq!(client.shell.receive().content["ename"], "Interrupted");
}

#[test]
fn a_failure_aborts_queued_cells_and_nothing_else() {
    let kernel = Kernel::bind();
    let client = kernel.connect();
    client.execute("fail");
    client.shell.send("is_complete_request", json!({ "code": "" }));
    let queued = client.execute("print never");
    client.shell.ask("kernel_info_request", json!({}));
    kernel.serve();
    assert_eq!([(); 3].map(|()| client.shell.receive().content["status"].take()), ["error", "aborted", "ok"]);
    assert!(client.output(&queued).is_empty());
    assert_eq!(client.output(&client.execute("print again")), printed("again"));
}

#[test]
fn aborted_and_refused_cells_are_told_the_counter() {
    let kernel = Kernel::bind();
    let client = kernel.connect();
    client.execute("fail");
    client.execute("print never");
    client.shell.ask("kernel_info_request", json!({}));
    kernel.serve();
    assert_eq!(
        [(); 2].map(|()| client.shell.receive().content)[1],
        json!({ "status": "aborted", "execution_count": 7 })
    );
    assert_eq!(client.shell.ask("execute_request", json!({}))["execution_count"], 7);
}

#[test]
fn the_first_status_is_starting() {
    let kernel = Kernel::start();
    assert_eq!(kernel.connect().iopub.receive().content, json!({ "execution_state": "starting" }));
}

#[test]
fn a_silent_cell_shows_nothing() {
    let kernel = Kernel::start();
    let client = kernel.connect();
    for code in ["print secret", "flood 3 0"] {
        let cell = client.shell.send("execute_request", json!({ "code": code, "silent": true }));
        assert!(client.output(&cell).is_empty());
    }
}

#[test]
fn a_request_on_the_control_channel_overtakes_queued_cells() {
    let kernel = Kernel::bind();
    let client = kernel.connect();
    client.execute("spin");
    client.shell.ask("kernel_info_request", json!({}));
    client.control.send("is_complete_request", json!({ "code": "" }));
    client.control.ask("kernel_info_request", json!({}));
    let serving = kernel.serve();
    assert_eq!(client.control.receive().kind, "is_complete_reply");
    while client.iopub.receive().kind != "stream" {}
    client.control.ask("shutdown_request", json!({}));
    serving.join().unwrap();
}

#[test]
fn a_request_past_the_limit_is_refused_in_words() {
    let kernel = Kernel::start();
    let client = kernel.connect();
    let reply = client.shell.ask("execute_request", json!({ "code": " ".repeat(15_000) }));
    assert_eq!(reply["evalue"], "execute_request: it has 15013 bytes, and a message may have 10000 at most");
    assert_eq!(client.output(&client.execute("print next")), printed("next"));
}

#[test]
fn the_client_that_sent_the_cell_is_asked_and_all_see_the_output() {
    let kernel = Kernel::start();
    let (watcher, sender) = (kernel.connect(), kernel.connect());
    let cell = sender.execute("ask");
    assert_eq!(sender.stdin.receive().content, json!({ "prompt": "? ", "password": false }));
    watcher.stdin.send("input_reply", json!({ "value": "unasked" }));
    sender.stdin.send("input_reply", json!({ "value": "yes" }));
    assert_eq!(sender.output(&cell), printed("yes"));
    assert_eq!(watcher.output(&cell), printed("yes"));
}

#[test]
fn a_client_that_reads_late_loses_nothing() {
    let kernel = Kernel::start();
    let client = kernel.connect();
    let cell = client.execute("flood 10000 0");
    client.shell.receive();
    assert_eq!(indices(&client.output(&cell)), Vec::from_iter(0..10_000));
}

#[test]
fn a_stalled_client_holds_nobody_up_and_still_gets_idle() {
    let kernel = Kernel::start();
    let (stalled, reader) = (kernel.connect(), kernel.connect());
    drop(kernel.connect());
    let first = reader.execute("flood 1000 0");
    assert_eq!(indices(&reader.output(&first)), Vec::from_iter(0..1000));
    let second = reader.execute("flood 100 1000000");
    assert_eq!(indices(&reader.output(&second)), Vec::from_iter(0..100));

    assert!(stalled.output(&first).len() < 1000);
    let output = stalled.output(&second);
    assert!(output.len() < 70 && indices(&output).ends_with(&[99]));
    assert!(output[0]["text"].as_str().unwrap().contains("dropped"));
}

#[test]
fn shutdown_ends_a_running_cell_and_the_loop() {
    let kernel = Kernel::bind();
    let (serving, client) = (kernel.serve(), kernel.connect());
    client.spin();
    let reply = client.control.ask("shutdown_request", json!({ "restart": true }));
    assert_eq!(reply, json!({ "status": "ok", "restart": true }));
    serving.join().unwrap();
}
