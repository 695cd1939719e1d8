// Starts Swagger UI. Its addresses are relative, so that a proxy can put it under any path.

/* global SwaggerUIBundle */
SwaggerUIBundle({
  dom_id: "#swagger-ui",
  url: new URL("../openapi.json", location.href).href,
  deepLinking: true,
  // It would otherwise send the document's address to an online validator.
  validatorUrl: "none",
  requestInterceptor(request) {
    // Only a page of the same origin can send this header, which tells the server so behind a proxy.
    request.headers["waypost-dashboard"] = "1";
    return request;
  },
});
