//! The two requests of Tarantool's binary protocol that the driver needs: logging in, and running Lua.

use base64::{Engine, engine::general_purpose::STANDARD};
use rmpv::Value;
use sha1::{Digest, Sha1};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    Probe,
    dialer::{Stream, failure_of},
};

// The types of requests, and the keys of their maps.
const AUTH: u8 = 7;
const EVAL: u8 = 8;
const CODE: u8 = 0x00;
const TUPLE: u8 = 0x21;
const USER_NAME: u8 = 0x23;
const EXPRESSION: u8 = 0x27;
const DATA: u8 = 0x30;
const ERROR: u8 = 0x31;

/// MessagePack's mark of a 32-bit number, with which every packet's length starts.
const UINT32: u8 = 0xce;
/// The response code of an instance that is still recovering, or joining its replicaset.
const LOADING: u64 = 0x8000 + 116;
/// The driver's answers take a few KiB.
const MAX_RESPONSE_BYTES: u32 = 1 << 20;

pub(super) struct Iproto {
    stream: Box<dyn Stream>,
    salt: Vec<u8>,
}

fn not_tarantool() -> Probe {
    Probe::Refused("it does not speak Tarantool's binary protocol".into())
}

fn field(map: &Value, key: u8) -> Option<&Value> {
    let entry = map
        .as_map()?
        .iter()
        .find(|(other, _)| other.as_u64() == Some(key.into()));
    entry.map(|(_, value)| value)
}

impl Iproto {
    /// Reads the server's greeting.
    pub(super) async fn start(mut stream: Box<dyn Stream>) -> Result<Self, Probe> {
        let mut greeting = [0; 128];
        stream.read_exact(&mut greeting).await.map_err(failure_of)?;
        match STANDARD.decode(greeting[64..].trim_ascii()) {
            Ok(salt) if greeting.starts_with(b"Tarantool ") && salt.len() >= 20 => Ok(Self { stream, salt }),
            _ => Err(not_tarantool()),
        }
    }

    /// Logs in by `chap-sha1`. Returns false if the instance is still loading, and so lets nobody in.
    pub(super) async fn log_in(&mut self, user: &str, password: &str) -> Result<bool, Probe> {
        let hash = Sha1::digest(password);
        let mask = Sha1::new()
            .chain_update(&self.salt[..20])
            .chain_update(Sha1::digest(hash))
            .finalize();
        let scramble: Vec<u8> = hash.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
        let proof = Value::Array(vec!["chap-sha1".into(), scramble.into()]);
        Ok(self
            .request(AUTH, [(USER_NAME, user.into()), (TUPLE, proof)])
            .await?
            .is_some())
    }

    /// Runs a Lua chunk that returns a string. Returns `None` if the instance is still loading.
    pub(super) async fn eval(&mut self, chunk: &str, arguments: Vec<Value>) -> Result<Option<String>, Probe> {
        let Some(body) = self
            .request(EVAL, [(EXPRESSION, chunk.into()), (TUPLE, arguments.into())])
            .await?
        else {
            return Ok(None);
        };
        let text = field(&body, DATA).and_then(|results| results[0].as_str());
        Ok(Some(text.ok_or_else(not_tarantool)?.into()))
    }

    async fn request(&mut self, kind: u8, body: [(u8, Value); 2]) -> Result<Option<Value>, Probe> {
        let mut packet = Vec::new();
        let header = Value::Map(vec![(CODE.into(), kind.into())]);
        for map in [header, Value::Map(body.map(|(key, value)| (key.into(), value)).into())] {
            rmpv::encode::write_value(&mut packet, &map).expect("a vector takes any write");
        }
        let framed = [&[UINT32][..], &(packet.len() as u32).to_be_bytes(), &packet].concat();
        self.stream.write_all(&framed).await.map_err(failure_of)?;

        let mark = self.stream.read_u8().await.map_err(failure_of)?;
        let length = self.stream.read_u32().await.map_err(failure_of)?;
        if mark != UINT32 || length > MAX_RESPONSE_BYTES {
            return Err(not_tarantool());
        }
        packet.resize(length as usize, 0);
        self.stream.read_exact(&mut packet).await.map_err(failure_of)?;
        let mut rest = &packet[..];
        let mut next = || rmpv::decode::read_value_with_max_depth(&mut rest, 32);
        let header = next().map_err(|_| not_tarantool())?;
        let body = next().unwrap_or(Value::Nil);
        match field(&header, CODE).and_then(Value::as_u64) {
            Some(0) => Ok(Some(body)),
            Some(LOADING) => Ok(None),
            _ => {
                let message = field(&body, ERROR).and_then(Value::as_str).ok_or_else(not_tarantool)?;
                Err(Probe::Refused(message.into()))
            }
        }
    }
}
