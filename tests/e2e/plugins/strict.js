// A DRA registration server on bare HTTP/2. It prints each :authority and, like some Rust and
// .NET servers, resets a stream whose authority is not a plain host name.
const http2 = require("http2");

const [socket, name] = process.argv.slice(2);
const field = (number, text) => Buffer.from([(number << 3) | 2, text.length, ...Buffer.from(text)]);
const info = Buffer.concat([field(1, "DRAPlugin"), field(2, name), field(4, "v1.DRAPlugin")]);

http2
  .createServer()
  .on("stream", (stream, headers) => {
    console.log(headers[":authority"], headers[":path"]);
    stream.on("error", () => {});
    if (headers[":authority"].includes("%")) {
      return stream.close(http2.constants.NGHTTP2_PROTOCOL_ERROR);
    }
    const reply = headers[":path"].endsWith("/GetInfo") ? info : Buffer.alloc(0);
    stream.respond({ ":status": 200, "content-type": "application/grpc" }, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
    stream.end(Buffer.concat([Buffer.from([0, 0, 0, 0, reply.length]), reply]));
  })
  .listen(socket);
