// The API key's role and the service limits, which the gateway embeds in the page.

export const session = JSON.parse(document.documentElement.dataset.session);

const ROLES = ["read", "write", "admin"];

export const hasRole = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);

export function describeMissingRole(role) {
  const currentRoleText = session.role === "read" ? "Your key is read-only." : `Your key has the role ${session.role}.`;
  return `${currentRoleText} This needs a key with the role ${role}.`;
}
