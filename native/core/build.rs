fn main() -> std::io::Result<()> {
    println!("cargo:rerun-if-changed=../../proto");
    prost_build::Config::new()
        // Ordered maps encode the same way every time, which cache keys rely on.
        .btree_map(["."])
        .compile_protos(&["../../proto/calls.proto"], &["../../proto"])
}
