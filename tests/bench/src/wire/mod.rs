//! The thinnest clients of each protocol. They share the cores with the servers, so each runs in
//! its caller's task, straight on the socket.

mod buffered;
mod dns;
mod grpc;
mod http;
mod nats;
mod socket;

pub(crate) use self::{
    buffered::Buffered,
    dns::Dns,
    grpc::{Call, Grpc},
    http::{EventStream, Http},
    nats::NatsConnection,
};
