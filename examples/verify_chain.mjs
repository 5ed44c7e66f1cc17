// Verifies the hash chains and seals of a msgpack audit log, from docs/audit.md alone. It needs only Node.
//
//   node verify_chain.mjs audit.msgpack [key.pub] [head | --no-head]
//
// With a key, the log must reach its signed head: by default audit.msgpack.head. Only version 1 kept none.
import { createHash, createPublicKey, verify } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";

const bytes = readFileSync(process.argv[2]);
const key = process.argv[3] && createPublicKey(readFileSync(process.argv[3]));
const needsHead = key && process.argv[4] !== "--no-head";
const headFile = needsHead && (process.argv[4] ?? [`${process.argv[2]}.head`].find(existsSync));
const headLines = headFile ? readFileSync(headFile, "utf8").trim().split("\n") : [];
const awaited = new Map(headLines.map((line) => JSON.parse(line)).map((seal) => [seal.signature, seal]));
const held = new Set([...awaited.values()].map((seal) => seal.shard));
let at = 0;

// The part of msgpack that audit records use. In your own program, use a library.
const take = (size) => (at + size > bytes.length ? fail("the last record is torn") : bytes.subarray(at, (at += size)));
const uint = (size) => Number(BigInt("0x" + take(size).toString("hex")));
const list = (count) => Array.from({ length: count }, value);
const map = (count) => Object.fromEntries(Array.from({ length: count }, () => [value(), value()]));
function value() {
  const tag = uint(1);
  if (tag < 0x80) return tag;
  if (tag < 0x90) return map(tag - 0x80);
  if (tag < 0xa0) return list(tag - 0x90);
  if (tag < 0xc0) return take(tag - 0xa0).toString();
  if (tag <= 0xc3) return [null, null, false, true][tag - 0xc0];
  if (tag === 0xcb) return take(8).readDoubleBE();
  if (tag >= 0xcc && tag <= 0xcf) return uint(1 << (tag - 0xcc));
  if (tag >= 0xd9 && tag <= 0xdb) return take(uint(1 << (tag - 0xd9))).toString();
  if (tag >= 0xdc && tag <= 0xdf) return (tag < 0xde ? list : map)(uint(2 << (tag & 1)));
  fail(`byte ${at - 1} is not part of an audit record`);
}

function fail(reason) {
  console.log(`FAILED: ${reason}`);
  process.exit(1);
}

const heads = new Map();
const firsts = new Map();
let records = 0;
for (; at < bytes.length; records++) {
  const start = at;
  const { kind, schema_version: version, shard, seq, prev, signature } = value();
  const head = heads.get(shard) ?? { seq, hash: seq === 0 ? "0".repeat(64) : prev };
  if (!firsts.has(shard)) firsts.set(shard, seq);
  if (seq !== head.seq || prev !== head.hash) fail(`shard ${shard} breaks before record ${seq}`);
  if (key && kind === "seal") {
    const message = Buffer.from(`signalbox-seal:1:${shard}:${seq}:${prev}`);
    if (!verify(null, message, key, Buffer.from(signature, "hex"))) fail(`shard ${shard}, seal ${seq} is false`);
    awaited.delete(signature);
  }
  const hash = createHash("sha256").update(bytes.subarray(start, at)).digest("hex");
  heads.set(shard, { seq: seq + 1, hash, kind, keepsHead: head.keepsHead || version > 1 });
}
for (const [shard, { kind, keepsHead }] of heads) {
  if (key && kind !== "seal") fail(`shard ${shard} does not end in a seal`);
  if (needsHead && keepsHead && !held.has(shard)) fail(`the signed head of shard ${shard} is missing`);
}
for (const { shard, seq } of awaited.values()) {
  const isLostToRetention = seq < firsts.get(shard);
  if (!isLostToRetention) fail(`shard ${shard} does not reach its signed head, record ${seq}`);
}
console.log(`OK: ${records} records in ${heads.size} shards`);
