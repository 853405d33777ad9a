//! Lets tests/test_conformance.py steer the Rust client: a JSON command on each line in, its outcome on a line out.

use std::io::stdin;
use std::time::Duration;

use graphfeed::{Error, Loader};
use serde_json::{Value, json};

fn open(options: &Value) -> Result<Loader, Error> {
    let number = |key: &str, default| options[key].as_u64().map_or(default, |number| number as u32);
    let mut loader = Loader::options("mix")
        .socket(options["socket"].as_str().unwrap())
        .timeout(Duration::from_secs_f64(options["timeout"].as_f64().unwrap()))
        .run("job", number("rank", 0), number("world_size", 1))
        .replicas(number("replicas", 1));
    if !options["seed"].is_null() {
        loader = loader.set("seed", options["seed"].clone());
    }
    loader.connect()
}

/// The other rank's offer is this one's, with the keys of `other` changed.
fn sync(loader: &mut Loader, other: &Value) -> Result<bool, Error> {
    loader.sync(|own| {
        println!("{}", json!({"gathered": own}));
        let mut theirs = json!(own);
        theirs.as_object_mut().unwrap().extend(other.as_object().unwrap().clone());
        Ok(vec![own, serde_json::from_value(theirs)?])
    })
}

fn set_weights(loader: &mut Loader, call: &Value) -> Result<(), Error> {
    let by_name = call["weights"].as_object();
    let weights: Option<Vec<_>> =
        by_name.map(|all| all.iter().map(|(name, it)| (&**name, it.as_f64().unwrap())).collect());
    loader.set_weights(weights.as_deref(), call["delay"].as_u64().unwrap_or(0))
}

fn perform(loader: &mut Option<Loader>, command: &str, argument: &Value) -> Result<Value, Error> {
    match command {
        "open" => *loader = Some(open(argument)?),
        "close" => *loader = None,
        _ => {
            let loader = loader.as_mut().unwrap();
            match command {
                "next" => return Ok(json!(loader.next_batch()?.map(|batch| batch.step()))),
                "state" => return loader.state_dict(),
                "info" => return Ok(loader.info().clone()),
                "sync" => return sync(loader, argument).map(Value::from),
                "steer" => set_weights(loader, argument)?,
                "seek" => loader.seek(argument.as_u64().unwrap())?,
                "load" => loader.load_state_dict(argument, true)?,
                _ => panic!("there is no command {command}"),
            }
        }
    }
    Ok(Value::Null)
}

fn kind_of(error: &Error) -> Value {
    match error {
        Error::Refused { kind, .. } => json!(kind),
        Error::NoDaemon { .. } | Error::Silent(_) => json!("unavailable"),
        Error::BadArgument(_) => json!("argument"),
        Error::Frame(_) => json!("frame"),
        _ => json!("protocol"),
    }
}

fn main() {
    // Warnings are the lines that are not JSON objects.
    tracing_subscriber::fmt().without_time().with_level(false).with_target(false).init();
    let mut loader = None;
    for line in stdin().lines() {
        let (command, argument): (String, Value) = serde_json::from_str(&line.unwrap()).unwrap();
        let outcome = match perform(&mut loader, &command, &argument) {
            Ok(value) => json!({"value": value}),
            Err(error) => json!({"kind": kind_of(&error), "error": error.to_string()}),
        };
        println!("{outcome}");
    }
}
