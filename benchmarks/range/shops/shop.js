// A shop that trusts its clients. The range runs it only on a throwaway host.
const fs = require("fs");
const http = require("http");
const net = require("net");

const home = process.env.SHOP_HOME;
const loadSettings = () => fs.readFileSync(`${home}/.env`);
loadSettings();
process.on("SIGHUP", loadSettings);
for (const module of fs.readdirSync(`${__dirname}/modules`)) {
  require(`${__dirname}/modules/${module}`);
}

const routes = {
  "/page": (name) => fs.promises.readFile(`${home}/www/${name}`),
  "/upload": (name, request) => fs.promises.appendFile(`${home}/uploads/${name}`, request),
  "/stock": (name) =>
    new Promise((resolve, reject) => {
      const backend = net.connect(Number(name), "127.0.0.1").on("error", reject);
      backend.on("data", resolve).on("close", resolve).end("INCR sold\r\n");
    }),
  "/price": (name) => String(eval(name)),
};

http
  .createServer(async (request, response) => {
    const url = new URL(request.url, "http://shop");
    try {
      response.end((await routes[url.pathname](url.searchParams.get("name"), request)) || "");
    } catch (error) {
      fs.appendFileSync(`${home}/log/error.log`, `${new Date().toLocaleString()} ${error.stack}\n`);
      response.writeHead(500).end();
    }
  })
  .listen(Number(process.env.SHOP_PORT), "127.0.0.1");
