// Shows the API's description. In a request, an example's placeholder becomes the id that was made
// on this page last. Ids that were only listed are never used, so no example deletes another's work.

const made = {};
const CREATES = {
  thread_id: /\/threads(\/[^/]+\/copy)?$/,
  assistant_id: /\/assistants$/,
  cron_id: /\/runs\/crons$/,
};

function fillIn(request) {
  const placeholders = ui.specSelectors.specJson().get("x-placeholders")?.toJS() ?? {};
  for (const [name, id] of Object.entries(made)) {
    request.url = request.url.replaceAll(placeholders[name], id);
    if (typeof request.body === "string") request.body = request.body.replaceAll(placeholders[name], id);
  }
  return request;
}

function remember(response) {
  if (!response.ok) return response;
  const { pathname } = new URL(response.url, location);
  const found = {
    run_id: pathname.includes("/threads/") && response.headers["content-location"]?.split("/runs/")[1],
    checkpoint_id: response.body?.checkpoint?.checkpoint_id,
    invocation_id: pathname.endsWith("/invocations") && response.headers["x-agent-invocation-id"],
  };
  for (const [name, path] of Object.entries(CREATES)) found[name] = path.test(pathname) && response.body?.[name];
  for (const [name, id] of Object.entries(found)) if (id) made[name] = id;
  return response;
}

const ui = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#api",
  validatorUrl: null,
  requestInterceptor: (request) => (request.loadSpec ? request : fillIn(request)),
  responseInterceptor: remember,
});
