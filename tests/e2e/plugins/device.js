// A device plugin on @grpc/grpc-js, which shares no code with grpcio. It takes the registry.
const grpc = require("@grpc/grpc-js");

const field = (number, value) =>
  Buffer.from([(number << 3) | 2, value.length, ...Buffer.from(value)]);
const raw = (bytes) => bytes;
const method = (path, responseStream = false) => ({
  path,
  responseStream,
  requestDeserialize: raw,
  responseSerialize: raw,
});
const info = [field(1, "DevicePlugin"), field(2, "example.com/js"), field(4, "v1beta1")];
const device = (id) => field(1, Buffer.concat([field(1, id), field(2, "Healthy")]));

const server = new grpc.Server();
server.addService(
  {
    info: method("/pluginregistration.Registration/GetInfo"),
    notify: method("/pluginregistration.Registration/NotifyRegistrationStatus"),
    options: method("/v1beta1.DevicePlugin/GetDevicePluginOptions"),
    list: method("/v1beta1.DevicePlugin/ListAndWatch", true),
  },
  {
    info: (_, reply) => reply(null, Buffer.concat(info)),
    notify: (call, reply) => {
      console.log(call.request[0] === 8 ? "registered" : "refused");
      reply(null, Buffer.alloc(0));
    },
    options: (_, reply) => reply(null, Buffer.alloc(0)),
    list: (call) => call.write(Buffer.concat(["a", "b", "c"].map(device))),
  },
);

const socket = `${process.argv[2]}/js.sock`;
require("fs").rmSync(socket, { force: true });
server.bindAsync(`unix://${socket}`, grpc.ServerCredentials.createInsecure(), (error) => {
  if (error) throw error;
});
process.on("SIGTERM", () => server.forceShutdown());
