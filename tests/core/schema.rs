use std::collections::BTreeSet;

use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};

const PACKAGE: &str = "apache.rocketmq.v2";

fn local(type_name: &str) -> &str {
    let name = type_name.trim_start_matches('.');
    name.strip_prefix(PACKAGE).map_or(name, |rest| &rest[1..])
}

fn type_of(field: &FieldDescriptorProto) -> String {
    match field.type_name() {
        "" => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
        name => local(name).to_owned(),
    }
}

fn enum_rows(prefix: &str, declared: &EnumDescriptorProto) -> Vec<String> {
    let owner = format!("{prefix}{}", declared.name());
    declared.value.iter().map(|v| format!("enum\t{owner}\t{}\t{}", v.name(), v.number())).collect()
}

fn field_row(message: &DescriptorProto, field: &FieldDescriptorProto) -> String {
    let map_entry =
        message.nested_type.iter().find(|entry| field.type_name().ends_with(entry.name()));
    let kind = match map_entry {
        Some(entry) => format!("map<{},{}>", type_of(&entry.field[0]), type_of(&entry.field[1])),
        None => type_of(field),
    };
    let label = match field.oneof_index {
        _ if field.proto3_optional() => "optional".to_owned(),
        Some(index) => format!("oneof {}", message.oneof_decl[index as usize].name()),
        None if field.label() == Label::Repeated && map_entry.is_none() => "repeated".to_owned(),
        None => String::new(),
    };
    format!("field\t{}\t{}\t{}\t{kind}\t{label}", message.name(), field.name(), field.number())
}

#[test]
fn the_protos_hold_exactly_the_rows_of_the_wire_schema() {
    let mut rows = Vec::new();
    let files = FileDescriptorSet::decode(rmqcore::wire::DESCRIPTORS).unwrap().file;
    for file in files.iter().filter(|file| file.package() == PACKAGE) {
        rows.extend(file.enum_type.iter().flat_map(|declared| enum_rows("", declared)));
        for message in &file.message_type {
            let prefix = format!("{}.", message.name());
            rows.extend(message.enum_type.iter().flat_map(|declared| enum_rows(&prefix, declared)));
            rows.extend(message.field.iter().map(|field| field_row(message, field)));
        }
        let side =
            |streams, name| format!("{}{}", if streams { "stream " } else { "" }, local(name));
        for service in &file.service {
            rows.extend(service.method.iter().map(|rpc| {
                let input = side(rpc.client_streaming(), rpc.input_type());
                let output = side(rpc.server_streaming(), rpc.output_type());
                format!("rpc\t{}\t{}\t\t{input} -> {output}", service.name(), rpc.name())
            }));
        }
    }
    let ours: BTreeSet<_> = rows.iter().map(|row| row.trim_end()).collect();
    let schema: BTreeSet<_> =
        include_str!("../vectors/wire-schema.tsv").lines().skip(1).map(str::trim_end).collect();
    assert_eq!(ours.symmetric_difference(&schema).collect::<Vec<_>>(), Vec::<&&str>::new());
}
