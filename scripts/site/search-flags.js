// The search reads a hyphen as "without this word", or as a space, so a flag such as --max-error would not be found.
// With a wildcard for the hyphen, it finds both the flag and the keyword max_error.
const post = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (message) {
  if (typeof message?.data !== "string") return post.call(this, message);
  const query = message.data.replace(/(^|\s)--/g, "$1").replace(/(\w)-/g, "$1*");
  return post.call(this, { ...message, data: query });
};
