use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use super::*;

fn location(text: &str) -> Location {
    Location::parse(text).unwrap()
}

fn temp_folder() -> (tempfile::TempDir, Location) {
    let folder = tempfile::tempdir().unwrap();
    let at = location(folder.path().canonicalize().unwrap().to_str().unwrap());
    (folder, at)
}

#[test]
fn locations_have_one_spelling() {
    for (base, text, expected) in [
        ("/a/b", "./c//d/", "/a/b/c/d"),
        ("/a/b", "../../../c", "/c"),
        ("/a/b", "12:30/c", "/a/b/12:30/c"),
        ("/a/b", "file:///c d/%20", "/c d/%20"),
        ("/a/b", "file:/c", "/c"),
        ("/a/b", "HDFS://Prod", "hdfs://Prod/"),
        ("/a/b", "hdfs:/c", "hdfs:///c"),
        ("hdfs://nn:8020/a/b", "../c", "hdfs://nn:8020/a/c"),
        ("hdfs://nn:8020/a", "../..", "hdfs://nn:8020/"),
        ("hdfs://nn:8020/a", "/c", "/c"),
        ("hdfs:///a", "b", "hdfs:///a/b"),
        ("/a/b", "S3A://b-1.x//c/", "s3://b-1.x/c"),
        ("s3://b/a", "../../c d+%20?e#f@g", "s3://b/c d+%20?e#f@g"),
    ] {
        let joined = location(base).join(text).unwrap();
        assert_eq!(joined.to_string(), expected);
        assert_eq!(joined, location(expected));
        assert_eq!(serde_json::from_value::<Location>(serde_json::json!(joined)).unwrap(), joined);
    }
    let file = location("hdfs://nn/a/b.yaml");
    assert_eq!((file.file_name(), file.parent(), file.local_path()), ("b.yaml", location("hdfs://nn/a"), None));
    assert_eq!(location("/").parent(), location("/"));
    assert_eq!(location("x").local_path().unwrap(), std::env::current_dir().unwrap().join("x"));
}

#[test]
fn other_schemes_are_refused_by_name() {
    assert_eq!(
        Location::parse("gs://bucket/graph").unwrap_err().to_string(),
        "\"gs://bucket/graph\" is not a usable location: graphfeed reads local paths and hdfs:// and s3:// URLs, not \
         gs://"
    );
    assert!(Location::parse("").is_err() && Location::parse("file://host/a").is_err());
}

#[test]
fn a_url_with_a_secret_is_refused_without_it() {
    for (text, shown) in [
        ("s3a://id:hunter2@b/g", "s3a://***@b/g"),
        ("s3://id:hunter/2@b/g", "s3://***@b/g"),
        ("s3://id:12/hunter2@b/g", "s3://***@b/g"),
        ("s3://id:hunter?2@b/g", "s3://***"),
        ("hdfs://me:hunter2@nn/g", "hdfs://***@nn/g"),
        ("https://b/g?X-Amz-Signature=hunter2", "https://b/g?***"),
        ("s3://host:9000/b", "s3://host:9000/b"),
        ("s3:///g", "s3:///g"),
    ] {
        let error = Location::parse(text).unwrap_err();
        assert_eq!(error.shown_text(), shown);
        assert!(!error.to_string().contains("hunter"), "{error}");
    }
}

#[test]
fn the_parent_of_a_link_is_the_parent_of_its_target() {
    let (folder, at) = temp_folder();
    fs::create_dir_all(folder.path().join("real/streams")).unwrap();
    symlink("real/streams", folder.path().join("link")).unwrap();
    assert_eq!(at.join("link/../graph").unwrap(), at.join("real/graph").unwrap());
}

#[test]
fn a_listing_is_sorted_follows_links_and_keeps_broken_ones() {
    let (folder, at) = temp_folder();
    fs::write(folder.path().join("b"), "12345").unwrap();
    fs::create_dir(folder.path().join("Z")).unwrap();
    symlink("b", folder.path().join("a")).unwrap();
    symlink("nowhere", folder.path().join("c")).unwrap();
    let storage = Storage::default();

    let entries = storage.list(&at).unwrap();
    let found: Vec<_> = entries.iter().map(|entry| (entry.location.file_name(), entry.is_dir)).collect();
    assert_eq!(found, [("Z", true), ("a", false), ("b", false), ("c", false)]);
    assert_eq!(entries[1].size_bytes, 5);
    assert_eq!(storage.stat(&entries[1].location).unwrap().as_ref(), Some(&entries[1]));
    assert!(storage.read(&entries[3].location, 9).unwrap_err().is_not_found());
    assert_eq!(storage.stat(&at.join("b/under-a-file").unwrap()).unwrap(), None);
}

#[test]
fn reads_are_refused_past_a_limit_past_the_end_and_on_what_is_not_a_file() {
    let (folder, at) = temp_folder();
    fs::write(folder.path().join("f"), "12345").unwrap();
    let (storage, file) = (Storage::default(), at.join("f").unwrap());

    assert_eq!(storage.read(&file, 5).unwrap(), b"12345");
    assert!(matches!(storage.read(&file, 4), Err(StorageError::TooLarge { size_bytes: 5, .. })));
    assert!(matches!(storage.read(&at, 4), Err(StorageError::WrongKind { found: "a folder", .. })));
    assert!(matches!(storage.list(&file), Err(StorageError::WrongKind { found: "a file", .. })));
    let opened = storage.open(&file).unwrap();
    assert!(matches!(opened.read_at(3, 3), Err(StorageError::PastEnd { .. })));
    assert!(matches!(opened.read_at(u64::MAX, 3), Err(StorageError::PastEnd { .. })));

    fs::write(folder.path().join("f"), "1").unwrap();
    let error = opened.reader_at(0).read_to_end(&mut Vec::new()).unwrap_err();
    assert!(error.downcast::<StorageError>().unwrap().is_transient());
}

#[test]
fn a_reader_agrees_with_a_cursor() {
    let (folder, at) = temp_folder();
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..300_000).map(|_| random.u8(..)).collect();
    fs::write(folder.path().join("f"), &bytes).unwrap();
    let mut reader = Storage::default().open(&at.join("f").unwrap()).unwrap().reader_at(0);
    let mut cursor = std::io::Cursor::new(bytes);

    for _ in 0..500 {
        let (near, far) = (random.i64(-9_000..9_000), random.u64(..310_000));
        let to = [SeekFrom::Start(far), SeekFrom::Current(near), SeekFrom::End(near)][random.usize(..3)];
        assert_eq!(reader.seek(to).ok(), cursor.seek(to).ok());
        let (len, mut got, mut wanted) = (random.u64(..40_000), Vec::new(), Vec::new());
        (&mut reader).take(len).read_to_end(&mut got).unwrap();
        (&mut cursor).take(len).read_to_end(&mut wanted).unwrap();
        assert_eq!(got, wanted);
    }
}

#[test]
fn each_silent_namenode_gets_one_try_and_later_calls_share_the_failure() {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [a, b] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    let (folder, _) = temp_folder();
    let site = format!(
        "<configuration><property name='dfs.ha.namenodes.ns' value='a, b'/>
         <property name='dfs.namenode.rpc-address.ns.a' value='{a}'/>
         <property name='dfs.namenode.rpc-address.ns.b' value='{b}'/></configuration>"
    );
    fs::write(folder.path().join("hdfs-site.xml"), site).unwrap();
    let (config_dir, timeout) = (Some(folder.path().into()), std::time::Duration::from_secs(1));
    let storage = Storage::new(HdfsSettings { config_dir, timeout, ..HdfsSettings::default() });

    for source in 0..100 {
        let error = storage.stat(&location(&format!("hdfs://ns/{source}"))).unwrap_err();
        assert_eq!(error.to_string(), format!("hdfs://ns/{source}: HDFS is unavailable: no answer in 1s"));
        assert!(error.is_transient());
    }
    assert_eq!(storage.hdfs_counters().errors, 2);
    for listener in listeners {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.incoming().map_while(Result::ok).count(), 1);
    }
}
