/*! Built from frontend/ by `make frontend`. It includes Preact, under this licence:

The MIT License (MIT)

Copyright (c) 2015-present Jason Miller

Permission is hereby granted, free of charge, to any person obtaining a copy
of this software and associated documentation files (the "Software"), to deal
in the Software without restriction, including without limitation the rights
to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all
copies or substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
SOFTWARE.
*/
var $,In,tr,ye,Ft,ut,Wn,it,Dn,Bt,At,jn,Qe=Symbol.for("pv"),pt={},dt=[],nr=/^m(i|n|o|s|text|space)$/,Hn=Array.isArray,zn=dt.slice,Re=Object.assign;function $e(e){e&&e.parentNode&&e.remove()}function at(e,t,n,s,o){var i={type:e,props:t,key:n,ref:s,__k:null,__:null,__b:0,__e:null,__c:null,constructor:Qe,__v:o||++In,__i:-1,__u:0};return!o&&$.vnode&&$.vnode(i),i}function R(e){return e.children}function lt(e,t){this.props=e,this.context=t,this.__g=0}function Ne(e,t){if(t!=null){for(var n;t<e.__k.length;t++)if((n=e.__k[t])&&n.__e)return n.__e;if(typeof e.type!="function"||e.props.__P)return null}return e.__&&Ne(e.__,e.__i+1)}function qt(e){(8&e.__g||(e.__g|=8,ye.push(e),ut++))&&Ft==$.debounceRendering||((Ft=$.debounceRendering)||queueMicrotask)(Vn)}function Vn(){try{for(var e,t,n,s,o,i,a,l=1;ye.length;)if($.__k&&$.__k(),ye.length>l&&ye.sort(Wn),e=ye.shift(),l=ye.length,e&&8&e.__g&&(o=e.__P)&&(s=(t=e.__v).__e,i=[],a=[],(n=Re({constructor:Qe},t)).__v=t.__v+1,$.vnode&&$.vnode(n),It(o,n,t,e.__n,o.namespaceURI,32&t.__u?[s]:null,i,s||Ne(t),32&t.__u,a),n.__v=t.__v,n.__.__k[n.__i]=n,Gn(i,n,a),t.__=t.__e=null,n.__e!=s))for(;(n=n.__)&&n.__c&&!n.props.__P;)n.__e=null,n.__k.some(function(p){return p&&(n.__e=p.__e)})}finally{(ut=ye.length)&&(Ft||queueMicrotask)(Vn)}}function Un(e,t,n,s,o,i,a,l,p,d,u){var h,m,c,b,f,_,v,g=s.__k||dt;for(Hn(t)||(t=[t]),p=sr(n,t,g,p,_=t.length),h=0;h<_;h++)(c=n.__k[h])!=null&&(m=~c.__i&&g[c.__i]||pt,c.__i=h,v=It(e,c,m,o,i,a,l,p,d,u),b=c.__e,(m.ref!=c.ref||8&m.__u)&&(m.ref&&Wt(m.ref,null,c,m),c.ref&&u.push(c.ref,c.__c||b,c)),f=f||b,!(4&c.__u)||c.__v&&p&&p==m.__e&&typeof c.type=="function"?typeof c.type=="function"&&v!==void 0?p=v:b&&(p=b.nextSibling):p=Kn(c,p,e,!m.__v),m.__&&(m.__=m.__e=null),c.__u&=-21);return n.__e=f,p}function sr(e,t,n,s,o){var i,a,l,p,d,u,h,m,c,b=n.length,f=b,_=0,v=0,g=e.__k=Array(o);for(i=0;i<o;i++)(a=t[i])!=null&&typeof a!="boolean"&&typeof a!="function"?(typeof a!="object"||a.constructor===String?a=g[i]=at(null,a):Hn(a)?a=g[i]=at(R,{children:a}):a.constructor===Qe&&a.__b?a=g[i]=at(a.type,a.props,a.key,a.ref,a.__v):g[i]=a,p=i+_,a.__=e,a.__b=e.__b+1,l=null,~(d=a.__i=rr(a,n,p,f))&&(f--,(l=n[d])&&(l.__u|=2)),l&&l.__v?(a.__u|=16,d==p-1?_--:d==p+1?_++:d!=p&&(d>p?_--:_++,v=1)):(~d||(o>b?_--:o<b&&_++),typeof a.type!="function"&&(a.__u|=4))):g[i]=null;if(v){for(u=[],h=[],i=0;i<o;i++)if((a=g[i])&&16&a.__u){for(_=0,m=u.length;_<m;)u[c=_+m>>1]<a.__i?_=c+1:m=c;u[_]=a.__i,h[i]=_+1}for(_=u.length;i--;)h[i]&&(h[i]==_?_--:g[i].__u|=4)}if(f)for(i=0;i<b;i++)!(l=n[i])||2&l.__u||(l.__e==s&&(s=Ne(l)),Dt(l,l));return s}function Kn(e,t,n,s){var o,i,a,l,p;if(typeof e.type=="function"){if(e.props.__P)return t;if(o=e.__k)for(i=0;i<o.length;i++)(a=o[i])&&(a.__=e,t=Kn(a,t,n,!1));return t}for(t&&!t.parentNode&&(t=Ne(e))&&!t.parentNode&&(t=null),l=e.__e,p=t;p&&p.nodeType==8;)p=p.nextSibling;for(l!=p&&(!s&&n.moveBefore&&l.parentNode?n.moveBefore(l,t):n.insertBefore(l,t||null)),t=l;(t=t&&t.nextSibling)&&t.nodeType==8&&!t.data.startsWith("$s"););return t}function rr(e,t,n,s){var o,i=e.key,a=e.type,l=t[n],p=l&&!(2&l.__u);if(l===null&&i==null||p&&i==l.key&&a==l.type)return n;if(s>(p?1:0)){for(o=n-1;o>=0;o--)if((l=t[o])&&!(2&l.__u)&&i==l.key&&a==l.type)return o;for(o=n+1;o<t.length;o++)if((l=t[o])&&!(2&l.__u)&&i==l.key&&a==l.type)return o}return-1}function Bn(e,t,n){n==null&&(n=""),t[0]=="-"?e.setProperty(t,n):e[t]=n}function ot(e,t,n,s,o){var i,a;if(t=="style")if(typeof n=="string")e.style.cssText=n;else{if(typeof s=="string"&&(e.style.cssText=s=""),s)for(t in s)n&&t in n||Bn(e.style,t);if(n)for(t in n)s&&n[t]===s[t]||Bn(e.style,t,n[t])}else if(t[0]=="o"&&t[1]=="n")typeof n!="function"&&(n=null),(e.__e||(e.__e={}))[t]=n,n&&typeof s=="function"||(a=At[t]||(At[t]=or(t)),(e.__a||(e.__a={}))[t]=Bt,i=t!=(t=t.replace(Dn,"$1")),(t=t.slice(2))[0]<"a"&&(t=t.toLowerCase()),n?e.addEventListener(t,a,i):e.removeEventListener(t,a,i));else{if(o=="http://www.w3.org/2000/svg")t=t.replace(/xlink(H|:h)/,"h").replace(/sName$/,"s");else if(t!="width"&&t!="height"&&t!="href"&&t!="list"&&t!="form"&&t!="tabIndex"&&t!="download"&&t!="rowSpan"&&t!="colSpan"&&t!="role"&&t!="popover"&&t in e)try{return void(e[t]=n??"")}catch{}if(typeof n=="function")return;n==null||n===!1&&t[4]!="-"?e.removeAttribute(t):e.setAttribute(t,t=="popover"&&n==1?"":n)}}function or(e){return function(t){var n=this.__e;if(n){if(n=n[e],t[it]==null)t[it]=Bt++;else if(t[it]<this.__a[e])return;return n($.event?$.event(t):t)}}}function It(e,t,n,s,o,i,a,l,p,d){var u,h,m,c,b,f,_,v,g,x,w,P,U,rt,ne,Ke,oe,he,ie=t.type;if(t.constructor!==Qe)return null;128&n.__u&&(p=32&n.__u,u=n.__c.__z)&&(t.__u|=p,h=i=[],u.nodeType==8?l=ct(u,i):i.push(u),l=i[0]||l),(u=$.__b)&&u(t);e:if(typeof ie=="function"){m=a.length;try{if(v=t.props,g=(u=ie.prototype)&&u.render,x=(u=ie.contextType)&&s[u.__c],w=u?x?x.props.value:u.__:s,(c=n.__c)?(t.__c=c,2&c.__g&&(c.__g|=1)):(g?t.__c=c=new ie(v,w):(t.__c=c=new lt(v,w),c.constructor=ie,c.render=ar),x&&x.sub(c),c.state||(c.state={}),c.__n=s,c.__g|=8,c.__h=[],c.__k=[]),g&&(c.__s||(c.__s=c.state),ie.getDerivedStateFromProps&&(c.__s==c.state&&(c.__s=Re({},c.__s)),Re(c.__s,ie.getDerivedStateFromProps(v,c.__s)))),b=c.props,f=c.state,c.__v=t,n.__c){if(v!==b&&g&&!ie.getDerivedStateFromProps&&c.componentWillReceiveProps&&c.componentWillReceiveProps(v,w),t.__v==n.__v&&!(8&c.__g)||!(4&c.__g)&&c.shouldComponentUpdate&&c.shouldComponentUpdate(v,c.__s,w)===!1){t.__v!=n.__v&&(c.props=v,c.state=c.__s,c.__g&=-9),t.__e=n.__e,t.__k=n.__k,t.__k.some(function(q){q&&(q.__=t)}),dt.push.apply(c.__h,c.__k),c.__k=[],c.__h.length&&a.push(c),l=Ne(n);break e}c.componentWillUpdate&&c.componentWillUpdate(v,c.__s,w),g&&c.componentDidUpdate&&c.__h.push(function(){c.componentDidUpdate(b,f,_)})}else g&&!ie.getDerivedStateFromProps&&c.componentWillMount&&c.componentWillMount(),g&&c.componentDidMount&&c.__h.push(c.componentDidMount);c.context=w,c.props=v,c.__P=e,c.__g&=-5,P=$.__r,U=g?1:25;do c.__g&=-9,P&&P(t),u=c.render(c.props,c.state=c.__s,c.context);while(8&c.__g&&--U);g&&(dt.push.apply(c.__h,c.__k),c.__k=[]),c.state=c.__s,c.getChildContext&&(s=Re({},s,c.getChildContext())),g&&n.__c&&c.getSnapshotBeforeUpdate&&(_=c.getSnapshotBeforeUpdate(b,f)),rt=u&&u.type===R&&u.key==null?u.props.children:u,v.__P&&(u=l,o=(e=v.__P).namespaceURI,p=i=null,n.props&&n.props.__P!=e&&(n.__k.some(function(q){q&&Dt(q,q)}),n.__k=null),l=n.__k&&Ne(n,0)),l=Un(e,rt,t,n,s,o,i,a,l,p,d),v.__P&&(t.__e=null,l=u),t.__u&=-161,h&&h.some($e),c.__h.length&&a.push(c),1&c.__g&&(c.__g&=-4)}catch(q){if(a.length=m,t.__v=null,p||i)if(q&&q.then){if(t.__u|=128|p,i){for(~(oe=i.indexOf(l||void 0))||(oe=i.length);(he=i[oe-1])&&he.nodeType==8;)oe--;for(;oe<i.length;oe++)if(he=i[oe])if(i[oe]=null,ne){if(he==Ke)break}else{if(he.nodeType!=8)break;he.data.startsWith("$s")&&(Ke=ct(ne=he))}}if(!ne){for(;l&&l.nodeType==8&&l.nextSibling;)l=l.nextSibling;ne=l}(u=ct(ne=t.__c.__z||(t.__c.__z=ne)))?(t.__e=ne,l=u):t.__e=l,l=l&&l.nextSibling}else i&&i.some($e);else t.__e=n.__e;t.__k||(t.__k=n.__k||[]),t.__k.some(function(k){k&&(k.__=t)}),q&&q.then||Qn(t),(u=n.__c)&&u.__v!=t&&((t.__c=u).__v=t),$.__e(q,t,n)}}else l=t.__e=ir(n.__e,t,n,s,o,i,a,p,d,e);return(u=$.diffed)&&u(t),l}function ct(e,t){if(e&&e.nodeType==8&&e.data.startsWith("$s"))for(var n=1;e=e.nextSibling;){if(e.nodeType==8){if(e.data.startsWith("$s"))n++;else if(e.data.startsWith("/$s")&&!--n)return e}t&&t.push(e)}}function Qn(e){e&&(e.__c&&(e.__c.__g|=4),e.__k&&e.__k.some(Qn))}function Gn(e,t,n){for(var s=0;s<n.length;)Wt(n[s++],n[s++],n[s++]);$.__c&&$.__c(t,e),e.some(function(o){try{e=o.__h,o.__h=[],e.some(function(i){i.call(o)})}catch(i){$.__e(i,o.__v)}})}function ir(e,t,n,s,o,i,a,l,p,d){var u,h,m,c,b,f,_,v,g=n.props||pt,x=t.props,w=t.type;if(w=="svg"?o="http://www.w3.org/2000/svg":w=="math"?o="http://www.w3.org/1998/Math/MathML":o||(o="http://www.w3.org/1999/xhtml"),i){for(u=0;u<i.length;u++)if((b=i[u])&&(w?b.localName==w:b.nodeType==3)){e=b,i[u]=null;break}}if(!e){if(v=d.ownerDocument||document,!w)return v.createTextNode(x);e=v.createElementNS(o,w,x.is?x:d),l&&($.__m&&$.__m(t,i),l=!1),i=null}if(w){if(d=w=="template"&&e.content||e,i=w=="textarea"&&x.defaultValue!=null?null:i&&zn.call(d.childNodes),!l&&i)for(g={},u=0;u<e.attributes.length;u++)g[(b=e.attributes[u]).name]=b.value;for(u in g)b=g[u],u=="dangerouslySetInnerHTML"?m=b:u=="children"||u in x||u=="value"&&"defaultValue"in x||u=="checked"&&"defaultChecked"in x||ot(e,u,null,b,o);for(u in x)b=x[u],u=="children"?c=b:u=="dangerouslySetInnerHTML"?h=b:u=="value"?f=b:u=="checked"?_=b:l&&typeof b!="function"||g[u]===b||ot(e,u,b,g[u],o);h?(l||m&&(h.__html==m.__html||h.__html==e.innerHTML)||(e.innerHTML=h.__html),t.__k=[]):(m&&(e.textContent=""),(w=="foreignObject"||o=="http://www.w3.org/1998/Math/MathML"&&nr.test(w))&&(o="http://www.w3.org/1999/xhtml"),Un(d,c,t,n,s,o,i,a,i?i[0]:n.__k&&Ne(n,0),l,p),i&&i.some($e)),l&&w!="textarea"||(u="value",w=="progress"&&f==null?e.removeAttribute(u):f==null||f===e[u]&&(w!="progress"||f)||ot(e,u,f,g[u],o),u="checked",_!=null&&_!=e[u]&&ot(e,u,_,g[u],o))}else g===x||l&&e.data==x||(e.data=x);return e}function Wt(e,t,n,s){try{typeof e=="function"?t?t.__x=e(t)||1:s&&(s=s.__c||s.__e)&&(t=s.__x)&&(s.__x=null,typeof t=="function"?t():e(null)):e.current=t}catch(o){$.__e(o,n)}}function Dt(e,t,n){var s,o,i,a;if($.unmount&&$.unmount(e),!(s=e.ref)||s.current&&s.current!=e.__e||Wt(s,null,t,e),s=e.__c){if(s.componentWillUnmount)try{s.componentWillUnmount()}catch(l){$.__e(l,t)}s.__P=s.__n=null}if(s=e.__k)for(a=0;a<s.length;a++)s[a]&&Dt(s[a],t,typeof e.type!="function"||n&&!e.props.__P);n||((s=e.__c)&&(s=s.__z)&&(o=ct(s,i=[]))&&(s==e.__e&&i.some($e),$e(o),$e(s)),$e(e.__e)),e.__e=e.__c=e.__=null}function ar(e,t,n){return this.constructor(e,n)}function Yn(e,t){var n,s,o,i;$.__&&$.__(e,t),t.nodeType==9&&(t=t.documentElement),s=(n=e&&32&e.__u)?null:t.__k,t.__k=at(R,{children:[e]}),o=[],i=[],It(t,t.__k,s||pt,pt,t.namespaceURI,s?null:t.firstChild?zn.call(t.childNodes):null,o,s?s.__e:t.firstChild,n,i),Gn(o,t.__k,i),t.__k.props.children=null}function Jn(e){function t(n){var s,o;return this.getChildContext||(s=new Set,(o={})[t.__c]=this,this.getChildContext=function(){return o},this.shouldComponentUpdate=function(i){this.props.value!=i.value&&s.forEach(function(a){a.__g|=4,qt(a)})},this.sub=function(i){s.add(i);var a=i.componentWillUnmount;i.componentWillUnmount=function(){s.delete(i),a&&a.call(i)}}),n.children}return t.__c="__cC"+jn++,t.__=e,t.Provider=(t.Consumer=function(n,s){return n.children(s)}).contextType=t,t}$={__e:function(e,t,n,s){for(var o,i,a;t=t.__;)if((o=t.__c)&&(t=o.__v)&&!(1&o.__g)){o.__g|=4;try{if((a=(i=o.constructor)&&i.getDerivedStateFromError)&&o.setState(i.getDerivedStateFromError(e)),o.componentDidCatch&&(o.componentDidCatch(e,s||{}),a=1),a&&8&o.__g)return void(o.__g|=2)}catch(l){e=l}}throw ut=0,e}},In=0,tr=function(e){return e!=null&&e.constructor===Qe},lt.prototype.setState=function(e,t){var n=this.__s;n&&n!=this.state||(n=this.__s=Re({},this.state)),typeof e=="function"&&(e=e(Re({},n),this.props)),e&&(Re(n,e),this.__v&&(t&&this.__k.push(t),qt(this)))},lt.prototype.forceUpdate=function(e){this.__v&&(this.__g|=4,e&&this.__h.push(e),qt(this))},lt.prototype.render=R,ye=[],ut=0,Wn=function(e,t){return e.__v.__b-t.__v.__b},it=Symbol(),Dn=/(PointerCapture)$|Capture$/i,Bt=0,At={},jn=0;var os,H,Zn,jt=Object.is,mt=0,is=[],ft=[],j=$,Xn=j.__r,es=j.diffed,ts=j.__c,ns=j.unmount;function Ae(e){var t=os++;j.__h&&j.__h(H,t,mt||e),mt=0;var n=H.__H||(H.__H={__:[],__h:[]});return n.__[t]||(n.__[t]={})}function D(e){return mt=1,zt(ps,e)}function zt(e,t,n){var s,o=Ae(2);return o.t=e,o.__c||(o.__=[n?n(t):ps(void 0,t),function(i){var a=(o.__N||o.__)[0],l=o.t(a,i);jt(a,l)||(o.__N=[l,o.__[1]],o.__c.setState({}))}],o.__c=H,H.__f||(H.__f=!0,H.shouldComponentUpdate=(s=H.shouldComponentUpdate,function(i,a,l){var p=this.__H;if(!p)return!0;var d=!1,u=this.props!=i;if(p.__.some(function(m){m.__N&&(d=!0,jt(m.__[0],m.__N[0])||(u=!0))}),s){var h=s.call(this,i,a,l);return d?h||u:h}return!d||u}))),o.__}function ae(e,t){var n=Ae(3);!j.__s&&Vt(n.__H,t)&&(n.__P=!0,n.__=e,n.u=t,H.__H.__h.push(n))}function as(e,t){var n=Ae(4);!j.__s&&Vt(n.__H,t)&&(n.__P=!1,n.__=e,n.u=t,H.__h.push(n))}function Ye(e){return mt=5,O(function(){return{current:e}},[])}function O(e,t){var n=Ae(7);return Vt(n.__H,t)&&(n.__=e(),n.__H=t),n.__}function ls(e){var t=H.context[e.__c],n=Ae(9);return n.c=e,t?(n.__==null&&(n.__=!0,t.sub(H)),t.props.value):e.__}function cs(e){var t=Ae(10),n=D();return t.__=e,H.componentDidCatch||(H.componentDidCatch=function(s,o){t.__&&t.__(s,o),n[1](s)}),[n[0],function(){return n[1]()}]}function us(e){for(var t,n=[],s=function(){try{Ge(t)}catch(o){e?j.__e(o,{__:(t=t.__P)&&t.__v}):(t.__c=function(){throw o},n.push(t))}};t=ft.shift();)s();ft=n}function lr(){var e;do for(us(1);e=is.shift();){var t=e.__H;if(e.__P&&t)try{t.__h.some(Ge),t.__h.some(Ht),t.__h=[]}catch(n){t.__h=[],j.__e(n,e.__v)}}while(ft.length)}j.__k=us,j.__r=function(e){Xn&&Xn(e);var t=e.__c,n=t.__H;n&&(H==t?t.__h=[]:(n.__h.some(Ge),n.__h.some(Ht)),n.__h=[],n.__.some(function(s){s.__N&&(s.__=s.__N),s.u=s.__N=void 0})),H=t,os=0},j.diffed=function(e){es&&es(e);var t=e.__c;t&&t.__H&&(t.__H.__h.length&&rs(is.push(t)),t.__H.__.some(function(n){n.u&&(n.__H=n.u)})),H=null},j.__c=function(e,t){t.some(function(n){try{n.__h.some(Ge),n.__h=n.__h.filter(function(s){return!s.__||Ht(s)})}catch(s){n.__h=[function(){throw s}]}}),ts&&ts(e,t)},j.unmount=function(e){ns&&ns(e);var t,n,s=e.__c;s&&s.__H&&(s.__H.__.some(function(o){try{if(o.__P&&o.__c){if(n===void 0){for(n=e.__;n&&(!n.__c||!n.__c.__P);)n=n.__;n=n&&n.__c}o.__P=n,rs(ft.push(o))}else Ge(o)}catch(i){t=i}}),s.__H=void 0,t&&j.__e(t,s.__v))};var ss=typeof requestAnimationFrame=="function";function cr(e){var t=function(){clearTimeout(n),ss&&cancelAnimationFrame(s),setTimeout(e)},n=setTimeout(t,35),s=ss&&requestAnimationFrame(t)}function rs(e){e!=1&&Zn==j.requestAnimationFrame||((Zn=j.requestAnimationFrame)||cr)(lr)}function Ge(e){var t=e.__c;typeof t=="function"&&(e.__c=void 0,t())}function Ht(e){e.__c=e.__()}function Vt(e,t){return!e||e.length!=t.length||t.some(function(n,s){return!jt(n,e[s])})}function ps(e,t){return typeof t=="function"?t(e):t}var ms=4e3,ur=64,pr={int16:Int16Array,int32:Int32Array,float32:Float32Array,float64:Float64Array},Ut="TensorBoard does not answer. This page will go on when it does.",ds=document.getElementById("results")?.textContent,Je=ds&&JSON.parse(ds),we=Je!==void 0;function fs(e,t=2){if(typeof e!="object"||e===null||Array.isArray(e))return e;let{dtype:n,base64:s}=e;if(n&&typeof s=="string"){let o=atob(s),i=new Uint8Array(o.length);for(let a=0;a<i.length;a++)i[a]=o.charCodeAt(a);return new pr[n](i.buffer)}return t?Object.fromEntries(Object.entries(e).map(([o,i])=>[o,fs(i,t-1)])):e}function Kt(e){return"problem"in e?e:{value:fs(e)}}async function hs(e){let t=await fetch(e);if(!t.ok)throw new Error(t.statusText);return t.text()}function gs(){let[e,t]=D({value:Je?.listing});return ae(()=>{let n="",s=0;async function o(){if(!n||!document.hidden&&innerWidth>0){let i=await hs("runs").catch(()=>Ut);i===Ut?t(a=>({...a,problem:i})):i!==n&&t(Kt(JSON.parse(i))),n=i}s=setTimeout(o,ms)}return Je||o(),()=>clearTimeout(s)},[]),e}var Ee=new Map,Qt={};function dr(e,t){let n=`${t}:${e.path}:${e.parts[t]}`,s=Ee.get(n)??{result:Qt,done:Promise.resolve()};return Ee.delete(n)||(Je?s.result=Kt(Je.parts[`${t}:${e.path}`]):s.done=hs(`part?${new URLSearchParams({folder:e.path,part:t})}`).then(o=>Object.assign(s,{result:Kt(JSON.parse(o))}),()=>{s.result={problem:Ut},setTimeout(()=>Ee.delete(n),ms/2)})),Ee.set(n,s),Ee.size>ur&&Ee.delete(Ee.keys().next().value),s}function Oe(e,t){let[,n]=zt((o,i)=>o+1,0),s=e.map(o=>o?.parts[t]?dr(o,t):void 0);for(let o of s)o?.result===Qt&&o.done.then(n);return s.map(o=>o?.result??Qt)}function L(e,t){return Oe([e],t)[0]}var qe=e=>t=>t==null||!Number.isFinite(t)?"n/a":e(t).replace("-","\u2212"),y=qe(e=>Math.round(e).toLocaleString("en")),bs=qe(e=>e.toLocaleString("en",{notation:"compact"})),S=(e,t=1)=>qe(n=>`${(100*n).toFixed(t)}%`)(e),E=(e,t=3)=>qe(n=>n.toFixed(t))(e),ke=qe(e=>Number(e.toPrecision(3)).toLocaleString("en",{maximumFractionDigits:9})),K=qe(e=>e.toLocaleString("en",{maximumSignificantDigits:5})),ce=(e,t=ke)=>(e&&e>0?"+":"")+t(e),se=e=>(e.trim()?e.replace(/^ /,""):e.replaceAll(" ","\u2423")).replaceAll(`
`,"\u21B5").replaceAll("	","\u21E5"),ue=(e,t)=>`${y(e)} ${e===1?t.slice(0,-1):t}`;function mr(e){if(typeof e!="string")return String(e??"");let t=/^[=+\-@\t\r]/.test(e)?`'${e}`:e;return/[",\r\n]/.test(t)?`"${t.replaceAll('"','""')}"`:t}function Be(e,t){let n=t.map(o=>`${o.map(mr).join(",")}\r
`),s=URL.createObjectURL(new Blob(n,{type:"text/csv"}));Object.assign(document.createElement("a"),{href:s,download:e}).click(),setTimeout(()=>URL.revokeObjectURL(s),6e4)}var Gt=Jn(void 0),T=()=>ls(Gt),_s=`lit_attrib:place:${location.pathname}`;function vs(){let[e,t]=D(()=>Yt("sessionStorage",_s)??{view:"findings"});return ae(()=>{history.replaceState(e,""),addEventListener("popstate",({state:n})=>n&&t(n))},[]),ae(()=>{Jt("sessionStorage",_s,e)},[e]),[e,(n,s)=>{let o={...e,...n};s?.replace||history.pushState(o,""),t(o)}]}function Yt(e,t){try{return JSON.parse(window[e].getItem(t)??"null")??void 0}catch{return}}function Jt(e,t,n){try{return window[e].setItem(t,JSON.stringify(n)),!0}catch{return!1}}var Y=(e,t)=>e.folders.filter(n=>n.parts[t]),Ie=e=>Y(e,"predictions"),We=(e,t)=>e.name==="."?t.logdir.replace(/\/+$/,"").split("/").at(-1)||".":e.name;function Le(e,t,n){let s=e.path===t.name?We(t,n):e.path,o=s.startsWith(`${t.name}/`)?s.slice(t.name.length+1):s,i=/^(?:(?:diagnostics|behavior|labels)\/)?(val|test|train)(.*?)(?:_epoch(\d+))?_step(\d+)(.*)$/.exec(o);if(!i)return o;let[,a,l,p,d,u]=i,h={val:"Validation",test:"Test",train:"Training"}[a],m=Number(d)?[p&&`epoch ${Number(p)}`,`step ${Number(d).toLocaleString("en")}`]:[],c=u.replace("dataloader_idx_","loader ").split("_");return[h,l.slice(1),...m,...c].filter(Boolean).join(", ")}function Q(e){let{run:t,chosen:n}=T(),s=Y(t,e),o=s.findLast(a=>!/(^|\/)labels\/(val|test)/.test(a.path))??s.at(-1),i=s.find(a=>a.path===n.folder)??o;return{folders:s,folder:i,...L(i,e)}}function ht(e,t,n){let s=t?.parts.previews?[t]:Y(e,"previews").slice(-3);return Oe(s,"previews").map(a=>a.value).findLast((a,l)=>s[l]===t||n&&a?.fingerprint===n)?.previews??{}}var Ce=15,ge=-1,N=e=>Array.from({length:e},(t,n)=>n),z=e=>e.reduce((t,n)=>t+n,0);function gt(e,t=e.threshold){let{label:n,prediction:s,confidence:o,loss:i,logit:a,count:l}=e.columns;if(e.kind==="regression")return hr(e,s??[]);if(a)return gr(e,a,t);let p={label:n,prediction:s,confidence:o,loss:i},d=e.kind==="tokens"?fr(e.class_names):e.class_names;return{table:e,names:d,length:n.length,at:N(n.length),count:l,...p}}function fr(e){let t=new Set(e),n=s=>/^ \S/.test(s)&&t.has(s.slice(1));return e.map(s=>(n(s)?"\u2423":"")+se(s))}function je(e){if(e.table.kind!=="pixels")return e;let t=[...Map.groupBy(N(e.length),i=>[V(e,i),e.label[i],e.prediction[i]].join()).values()],n=i=>t.map(([a])=>i[a]),s=t.map(i=>z(i.map(a=>Z(e,a)))),o=i=>t.map((a,l)=>z(a.map(p=>Z(e,p)*i[p]))/s[l]);return{...e,length:t.length,at:n(e.at),label:n(e.label),prediction:n(e.prediction),confidence:o(e.confidence),loss:o(e.loss),count:s}}function hr(e,t){let{class_names:n,columns:s}=e,o=N(s.label.length).filter(m=>!Number.isNaN(s.label[m])),[i,a]=[s.label,t].map(m=>o.map(c=>m[c])),l=o.map(m=>m%n.length),p=n.map(()=>({size:0,mean:0,squares:0}));i.forEach((m,c)=>{let b=p[l[c]],f=m-b.mean;b.mean+=f/++b.size,b.squares+=f*(m-b.mean)});let d=p.map(({size:m,squares:c})=>Math.sqrt(c/(m-1))||1),u=i.map((m,c)=>Number.isFinite(a[c])?Math.abs(a[c]-m)/d[l[c]]:1/0),h=o.map(m=>Math.floor(m/n.length));return{table:e,names:n,length:o.length,at:h,label:i,prediction:a,confidence:[],loss:u,output:l}}function Ze(e,t){let n=e.names.map(()=>({size:0,absolute:0,squared:0}));for(let i=0;i<e.length;i++){let a=n[e.output?.[i]??0];a.size++,a.absolute+=Math.abs(Fe(e,i)),a.squared+=Fe(e,i)**2}let s=n.filter((i,a)=>i.size&&(t??a)===a),o=i=>z(s.map(i))/s.length;return{MAE:o(i=>i.absolute/i.size),RMSE:o(i=>Math.sqrt(i.squared/i.size))}}function gr(e,t,n){let s=e.kind==="multilabel",o=s?e.class_names.length:1,i=e.columns.label,a=[],l=new Set;for(let f=0;f<i.length;f++)i[f]<0||(a.push(f),Number.isFinite(t[f])||l.add(Math.floor(f/o)));let[p,d,u]=N(3).map(()=>new Int32Array(a.length)),[h,m,c]=N(3).map(()=>new Float64Array(a.length));a.forEach((f,_)=>{let v=2*(f%o);p[_]=Math.floor(f/o);let g=l.size>0&&l.has(p[_]);h[_]=g?Number.NaN:1/(1+Math.exp(-t[f]));let x=+(h[_]>n+1e-15),w=i[f]?-t[f]:t[f];d[_]=v+i[f],u[_]=g?ge:v+x,m[_]=x?h[_]:1-h[_],c[_]=g?1/0:Math.max(w,0)+Math.log1p(Math.exp(-Math.abs(w)))});let b=s?e.class_names.flatMap(f=>[`not ${f}`,f]):e.class_names;return{table:e,names:b,length:a.length,at:p,label:d,prediction:u,confidence:m,loss:c,yes:h}}var X=(e,t)=>e.names[t]??"no prediction",V=(e,t)=>e.table.columns.index[e.at[t]],ee=(e,t)=>e.label[t]!==e.prediction[t],Fe=(e,t)=>e.prediction[t]-e.label[t],Z=(e,t)=>e.count?.[t]??1,Xe=({table:e})=>e.columns.index.length<e.total,bt=({table:e})=>e.kind==="tokens"&&e.class_names.some(t=>t.startsWith(" ")),br={classes:"samples",multilabel:"labels",regression:"values",tokens:"tokens",pixels:"pixels"},le=e=>br[e.table.kind];function te(e,t){let n=[];for(let s=0;s<e.length;s++)t(s)&&n.push(s);return n.sort((s,o)=>e.loss[o]*Z(e,o)-e.loss[s]*Z(e,s)||s-o)}var _t=(e,t,n)=>s=>e.label[s]===t&&e.prediction[s]===n,De=class{constructor(t){this.rows=t;let n=t.names.length+1;this.support=t.names.map(()=>0);let s=t.output?0:t.length;for(let o=0;o<s;o++){let i=t.label[o]*n+t.prediction[o]+1;this.counts.set(i,(this.counts.get(i)??0)+Z(t,o)),this.support[t.label[o]]+=Z(t,o)}this.total=z(this.support),this.cells=[...this.counts].sort(([o,i],[a,l])=>l-i||o-a).map(([o,i])=>({label:Math.floor(o/n),prediction:o%n-1,count:i})),this.confused=this.cells.filter(o=>o.label!==o.prediction),this.mistakes=z(this.confused.map(o=>o.count))}rows;support;cells;confused;mistakes;total;counts=new Map;count(t,n){return this.counts.get(t*(this.rows.names.length+1)+n+1)??0}get accuracy(){return(this.total-this.mistakes)/(this.total+this.rows.table.unlisted)}recall(t){return this.count(t,t)/this.support[t]}get iou(){let{task:t,ignored_classes:n}=this.rows.table,s=[...this.support];for(let{prediction:a,count:l}of this.confused)a!==ge&&(s[a]+=l);let o=N(s.length).filter(a=>s[a]&&!n.includes(a)),i=t==="binary"?[1]:o;return z(i.map(a=>this.count(a,a)/s[a]))/i.length}get weakest(){let t=this.rows.table.kind==="multilabel";return N(this.support.length).filter(s=>this.support[s]&&(!t||s%2)).sort((s,o)=>this.recall(s)-this.recall(o))}},xs=(e,t)=>e.yes?Math.max(e.yes[t],1-e.yes[t]):e.confidence[t],_r=(e,t)=>e.table.columns.correct?.[t]??+(e.yes?+(e.yes[t]>.5)===e.label[t]%2:!ee(e,t)),Zt=(e,t)=>e.prediction[t]===ge?-1:Math.min(Ce-1,Math.trunc((xs(e,t)-1e-14)*Ce));function Pe(e){let t=N(Ce).map(()=>({count:0,confidence:0,right:0})),n=e.table.kind==="multilabel"?e.names.length/2:1,s=N(n).map(()=>({count:0,byBin:new Float64Array(Ce)}));for(let i=0;i<e.length;i++){let a=Zt(e,i);if(a<0)continue;let l=Z(e,i),[p,d]=[l*_r(e,i),l*xs(e,i)],u=s[n>1?e.label[i]>>1:0];t[a].count+=l,t[a].confidence+=d,t[a].right+=p,u.count+=l,u.byBin[a]+=p-d}let o=s.filter(i=>i.count).map(i=>z([...i.byBin].map(Math.abs))/i.count);return{bins:t,ece:z(o)/o.length}}function vt(e){let{rows:t}=e;if(t.output){let{MAE:n,RMSE:s}=Ze(t);return{MAE:K(n),RMSE:K(s)}}return t.table.kind==="pixels"?{IoU:E(e.iou)}:bt(t)?{Perplexity:E(Math.exp(z([...t.loss])/t.length),2)}:{}}function xt(e,t){let n=1.959963984540054,s=(e+n**2/2)/(t+n**2),o=n*Math.sqrt(e*(t-e)/t+n**2/4)/(t+n**2);return[Math.max(0,s-o),Math.min(1,s+o)]}var vr=Symbol.for("pv"),xr=0;function r(e,t,n,s,o,i){t||(t={});var a,l,p=t;if("ref"in p&&typeof e!="function")for(l in p={},t)l=="ref"?a=t[l]:p[l]=t[l];var d={type:e,props:p,key:n,ref:a,__k:null,__:null,__b:0,__e:null,__c:null,constructor:vr,__v:--xr,__i:-1,__u:0};return(o||i)&&(d.__source=o,d.__self=i),$.vnode&&$.vnode(d),d}var I=([e,t],n)=>`${Math.min(100,Math.max(0,100*(n-e)/(t-e)))}%`;function be(e,t=.08){let[n,s]=[1/0,-1/0];for(let i of e)i!=null&&Number.isFinite(i)&&([n,s]=[Math.min(n,i),Math.max(s,i)]);if(n>s)return[0,1];let o=s>n?t*(s-n):Math.abs(n)/50||.5;return[n-o,s+o]}function ys([e,t]){let n=10**Math.floor(Math.log10((t-e)/6)),s=n*([1,2,5].find(i=>(t-e)/(n*i)<=6)??10),o=Math.ceil(e/s-1e-9);return N(Math.floor(t/s+1e-9)-o+1).map(i=>(o+i)*s)}function pe({x:e,y:t,height:n,children:s}){return r("figure",{class:t?"plot with-y":"plot",children:[t&&r("span",{class:"y-title",children:t.title}),r("div",{class:"area",style:{height:`${n}px`},children:[t&&ys(t.span).map(o=>r("span",{class:"y-tick",style:{bottom:I(t.span,o)},children:r("span",{children:(t.show??ke)(o)})},o)),ys(e.span).map(o=>r("span",{class:"x-tick",style:{left:I(e.span,o)},children:(e.show??ke)(o)},o)),s]}),r("figcaption",{children:e.title})]})}function yt({x:e,y:t,points:n}){return r("svg",{class:"marks","aria-hidden":"true",children:n.map(([s,o],i)=>r("circle",{cx:I(e,s),cy:I([t[1],t[0]],o),r:n.length>400?1.8:3.5},i))})}var wt=()=>r("svg",{class:"marks","aria-hidden":"true",children:r("line",{x1:"0",y1:"100%",x2:"100%",y2:"0"})});function Se(e){let{span:t,value:n,low:s,high:o,line:i}=e;return r("span",{class:`interval ${e.tone??""}`,children:[i!=null&&r("i",{class:"line",style:{left:I(t,i)}}),s!=null&&o!=null&&r("i",{class:"whisker",style:{left:I(t,s),right:I([t[1],t[0]],o)}}),n!=null&&r("i",{class:"dot",style:{left:I(t,n)}})]})}var Te=({share:e,tone:t=""})=>r("span",{class:`bar ${t}`,children:r("i",{style:{width:I([0,1],e)}})});function C(e){return r("section",{class:"panel",children:[r("header",{children:[r("h2",{children:e.title}),e.tools&&r("div",{class:"tools",children:e.tools})]}),e.hint&&r("p",{class:"hint",children:e.hint}),e.children]})}function M(e){return r("button",{type:"button",class:e.class??"button",title:e.title,"aria-pressed":e.pressed,onClick:e.onClick,children:e.children})}function de(e){return r("label",{class:"select",children:[r("span",{children:e.label}),r("select",{"aria-label":e.label,value:e.value,onChange:t=>e.onChange(t.currentTarget.value),children:e.options.map(([t,n])=>r("option",{value:t,children:n},t))})]})}function Me({folders:e,folder:t}){let{run:n,listing:s,go:o}=T();if(e.length<2||!t)return null;let i=e.map(a=>[a.path,Le(a,n,s)]);return r(de,{label:"From",value:t.path,options:i,onChange:a=>o({chosen:{folder:a}})})}function A({title:e,code:t,children:n}){return r("section",{class:"empty",children:[r("h2",{children:e}),r("p",{children:n}),t&&r("pre",{children:t})]})}var G=({children:e})=>r("p",{class:"notice",role:"status",children:e}),B=({problem:e})=>e?r(G,{children:e}):r("p",{class:"loading",children:"Loading\u2026"});function me(e){let t=r(R,{children:[r("span",{children:e.name}),r("strong",{class:e.tone,children:e.value}),r("small",{children:e.children})]});return e.onClick?r(M,{class:"stat",onClick:e.onClick,children:t}):r("div",{class:"stat",children:t})}var ws=e=>/^data:image\/(png|jpeg);base64,/.test(e??"");function Xt({text:e,...t}){return r(R,{children:[/^ \S/.test(e)&&" ",r("mark",{...t,children:e===" "?e:se(e)})]})}function _e({preview:e,doubts:t}){if(ws(e?.picture))return r("img",{class:"sample",src:e?.picture,alt:""});if(e?.text===void 0)return r("span",{class:"sample none",children:"No preview"});let{text:n,marked:s,after:o}=e,i=t?n.split(/(«[^«»]*»)/):[n.trimStart()];return r("q",{class:"sample",children:[i.map((a,l)=>l%2?r("mark",{children:a},l):a),s&&r(Xt,{text:n?s:s.replace(/^ (?=\S)/,"")}),o]})}function kt({facts:e}){let t=Object.entries(e).filter(([,n])=>n!=null&&n!=="");return r("dl",{children:t.flatMap(([n,s])=>[r("dt",{children:n},n),r("dd",{children:s},`${n}:`)])})}function ve(e){let t=r(R,{children:[r(_e,{preview:e.preview,doubts:e.doubts}),r("span",{class:"caption",children:e.children})]}),n=`tile ${e.class??""}`;return e.onClick?r(M,{...e,class:n,onClick:e.onClick,children:t}):r("div",{class:n,title:e.title,children:t})}function Ct({label:e,said:t,place:n,figure:s}){return r("span",{class:Math.max(e.length,t?.length??0,s.length)>4?"verdict long":"verdict",children:[r("b",{children:e}),r("span",{class:t===void 0?"good":"bad",children:t===void 0?"right":`as ${t}`}),r("small",{children:n}),r("small",{children:s})]})}function re(e){let[t,n]=D(e.step),s=e.items.length-t;return r(R,{children:[e.children(e.items.slice(0,t)),s>0&&r(M,{class:"button more",onClick:()=>n(t+Math.max(e.step,t)),children:["Show more (",y(s)," left)"]})]})}function F(e){let t=e.head.map(n=>n.endsWith("#")?"number":void 0);return r("div",{class:"scrolls",children:r("table",{class:"list",children:[r("thead",{children:r("tr",{children:e.head.map((n,s)=>r("th",{class:t[s],children:n.replace(/#$/,"")},n))})}),r("tbody",{children:e.rows.map(({cells:n,onClick:s,pressed:o},i)=>r("tr",{children:n.map((a,l)=>r("td",{class:t[l],children:s&&!l?r(M,{class:"row",onClick:s,pressed:o,children:a}):a},l))},i))})]})})}function ks({title:e,onClose:t,children:n}){let s=Ye(null);return ae(()=>{s.current?.setAttribute("closedby","any"),s.current?.showModal()},[]),r("dialog",{ref:s,onClose:t,"aria-label":e,children:r(C,{title:e,tools:r(M,{onClick:t,children:"Close"}),children:n})})}function xe({wanted:e}){let{run:t,pass:n}=T(),s=Y(t,"figures").filter(i=>i===n||!(i.superseded||i.parts.predictions)),o=new Map(Oe(s,"figures").flatMap(i=>Object.entries(i.value?.figures??{})));return r("div",{class:"figures",children:[...o].map(([i,a])=>e(i)&&ws(a)&&r("img",{src:a,alt:i,title:`${i}.png`},i))})}function Cs(e,t,n){let s=(i,a)=>t.output?Math.abs(Number(i.split(" ").at(-1))-a)<=1e-4*Math.abs(a):i===(t.table.kind==="tokens"?t.table.class_names[a]:X(t,a));return(t.table.kind!=="classes"||Math.abs((e.confidence??0)-t.confidence[n])<.01)&&e.query===V(t,n)&&s(e.label,t.label[n])&&s(e.prediction,t.prediction[n])}function Ps(){let{chosen:e,go:t}=T(),{value:n,problem:s,...o}=Q("blame");if(!o.folder)return r(A,{title:"No mistake of this run has been traced yet",code:`found = blame(module, train_loader, val_loader, loop)
found.prove()
found.save(f"{trainer.log_dir}/blame")`,children:"Blame finds the training samples behind the worst mistakes. Save it in the run's folder, and it appears here."});if(!n)return r(B,{problem:s});let i=n.errors.find(a=>a.query===e.query)??n.errors[0];return r("div",{class:"split",children:[r("div",{class:"stack",children:[r(C,{title:"Mistakes",hint:"The worst first. Choose one to see the training samples behind it.",tools:r(Me,{...o}),children:r("div",{class:"tiles",children:n.errors.map(a=>r(en,{blame:n,error:a,pressed:a===i,onClick:()=>t({chosen:{...e,query:a.query}})},a.query))})}),r(wr,{blame:n})]}),r(C,{title:`Why \u201C${se(i.label)}\u201D is taken for \u201C${se(i.prediction)}\u201D in #${i.query}`,hint:`Each training sample is shown with its own label, and with its score${n.method?` by ${n.method}`:""}.`,children:[r(tn,{blame:n,query:i.query}),!n.previews.train&&r(xe,{wanted:a=>a.startsWith("blame_")})]})]})}function en({blame:e,error:t,...n}){return r(ve,{preview:e.previews.queries?.[t.query],...n,children:r(Ct,{label:se(t.label),said:se(t.prediction),place:`#${t.query}`,figure:t.confidence===null?"":S(t.confidence,0)})})}function tn({blame:e,query:t}){let n=e.samples.filter(s=>s.query===t).map(s=>({...s,preview:e.previews.train?.[s.index]}));return r(nn,{titles:["Training samples that pushed towards the mistake","Training samples that pushed back"],samples:n})}function nn(e){let t=Math.max(...e.samples.map(n=>Math.abs(n.score)));return e.titles.map((n,s)=>{let o=s?"good":"bad",i=e.samples.filter(a=>a.score>0==!!s);return r("section",{children:[r("h3",{class:o,children:n}),!i.length&&r("p",{class:"hint",children:"There are none."}),r("div",{class:"tiles",children:i.map(a=>r(ve,{preview:a.preview,title:a.label,children:[r("span",{children:[r("b",{children:a.label}),r("small",{children:["#",a.index]})]}),r("span",{children:[r(Te,{share:Math.abs(a.score)/t,tone:o}),r("small",{children:ce(a.score)})]})]},a.index))})]},n)})}var yr={nothing:"Nothing",blamed:"The blamed",random:"Random ones"};function wr({blame:e}){return e.proof.length?r(C,{title:"Proof",hint:"The model was trained again without some samples. If the blame is right, leaving out the blamed raises the mistakes' margin, and leaving out random ones does not.",children:r(sn,{blame:e})}):r(C,{title:"Proof",hint:"This blame has not been proved. Call prove() before you save it, to retrain without the blamed samples."})}function sn({blame:{proof:e,errors:t},brief:n}){let s=be([0,...e.flatMap(o=>[o.low,o.high])]);return r(F,{head:["Left out","Fixed#",...n?[]:["Accuracy#"],"Margin#",n?"":"95% interval"],rows:e.map(o=>({cells:[`${yr[o.without]??o.without}${o.removed?` (${y(o.removed)})`:""}`,`${o.flipped} of ${t.length}`,...n?[]:[S(o.accuracy)],ce(o.change,i=>E(i,2)),r(Se,{span:s,value:o.change,low:o.low,high:o.high,line:0,tone:(o.low??0)>0?"good":""},"change")]}))})}function Ss(){let{pass:e}=T(),{value:t,problem:n}=L(e,"worst");if(!e?.parts.worst)return r(A,{title:"This pass did not store its worst samples",children:"A pass does so when it draws its figures. Choose another."});if(!t)return r(B,{problem:n});let{images:s}=t;return r(C,{title:s?"The worst images":"The worst spans",hint:s?"Each image is beside its true and its predicted mask.":"The redder a token, the higher its loss. Point at one to see what the model predicted.",children:[r(rn,{found:t}),s&&r(re,{items:s,step:20,children:o=>r(F,{head:["Image","Loss#","Accuracy#","IoU#",s[0]?.source?"File":""],rows:o.map(i=>({cells:[`#${i.index}`,E(i.loss),S(i.accuracy),E(i.iou),i.source]}))})})]})}function rn({found:e,most:t}){return e.images?r(on,{found:e,most:t}):r(kr,{found:e,most:t})}function kr({found:{spans:e=[],tokens:t=[]},most:n}){let s=Math.max(1e-9,...t.map(o=>o.loss??0));return e.slice(0,n).map(({span:o,index:i,loss:a})=>r("div",{class:"span",children:[r("small",{children:["#",i,", loss ",E(a,2)]}),r("p",{children:t.filter(l=>l.span===o).map((l,p)=>r(Xt,{text:p?l.text:l.text.replace(/^ (?=\S)/,""),style:{"--share":(l.loss??0)/s},title:l.loss===null?"Not scored":`\u201C${se(l.label)}\u201D, predicted as \u201C${se(l.prediction)}\u201D, loss ${E(l.loss,2)}`},l.position))})]},o))}function on({found:e,most:t,only:n}){let{images:s=[],previews:o,figures:i}=e,a=s.filter(({index:p})=>o.truth?.[p]&&(n??p)===p).slice(0,t),l=p=>/^#[0-9a-f]{6}$/.exec(i.colours?.[p]??"")?.[0];return r(R,{children:[!t&&a.length>0&&r("p",{class:"legend",children:i.class_names?.map((p,d)=>r("span",{children:[r("i",{style:{background:l(d)}}),p]},d))}),r("div",{class:"masks",children:a.map(({index:p,loss:d,iou:u})=>r("figure",{children:[["input","truth","prediction"].map(h=>r(_e,{preview:o[h]?.[p]},h)),r("small",{children:["#",p,", loss ",E(d,2)]}),r("small",{children:"Truth"}),r("small",{children:["Prediction",!t&&`, IoU ${E(u,2)}`]})]},p))})]})}function cn(e){let{run:t,pass:n,go:s}=T(),{value:o,problem:i}=L(n,"predictions"),a=O(()=>o&&new De(gt(o,e)),[o,e]),l=ht(t,n,o?.fingerprint),p=u=>s({chosen:u,pass:n?.path}),d=L(n,"worst").value;return{pass:a&&{rows:a.rows,confusion:a,previews:l,worst:d,choose:p},problem:i}}function He({view:e}){let t=T(),{pass:n,problem:s}=cn(t.place.view==="confusion"?t.place.threshold:void 0);return t.pass?n?n.rows.length?r(R,{children:[r(un,{rows:n.rows}),r(e,{...n})]}):r(A,{title:"This pass is empty",children:"It evaluated no labelled sample."}):r(B,{problem:s}):r(A,{title:"This run has no predictions",code:"Trainer(callbacks=[Diagnostics()])",children:"With this callback, each validation and test stores them. In a config, add callbacks=diagnostics."})}function un({rows:e}){let{table:t}=e,n=t.columns.index.length;return r(R,{children:[Xe(e)&&r(G,{children:["This pass has ",y(t.total)," rows. The charts and lists here are of ",y(n)," of them, drawn at random.",we&&" The TensorBoard tab holds ten times as many."]}),t.unlisted>0&&r(G,{children:[ue(t.unlisted,"rows")," had no prediction, and cannot be listed."]})]})}function Pt(e,t){let n=e.table.columns.position?.[e.at[t]];return(V(e,t)<0?`row ${e.at[t]}`:`#${V(e,t)}`)+(n===void 0?"":` at ${n}`)}function St(e,t){return[e.label[t],e.prediction[t]].map(s=>e.output?K(s):X(e,s))}var ln=(e,t)=>e.output&&e.names.length>1?e.names[e.output[t]]:void 0;function pn(e){if(e.output)return{Error:n=>Fe(e,n)};let t={Confidence:n=>e.confidence[n],Loss:n=>e.loss[n]};return e.table.kind==="pixels"?{Pixels:n=>Z(e,n),...t}:t}var dn={Error:ce,Pixels:e=>`${y(e)} px`,Confidence:S,Loss:e=>E(e,2)},[an,Ts]=[16,6];function Tt({rows:e,previews:t,worst:n},s){let[o,i]=[V(e,s),e.table.columns.position?.[e.at[s]]];if(i===void 0)return t[o];let a=n?.spans?.find(c=>c.index===o&&o>=0)?.span,l=new Map(n?.tokens?.filter(c=>c.span===a).map(c=>[c.position,c.text]));for(let c of bt(e)?N(an+Ts+1).map(b=>s-an+b):[])V(e,c)===o&&e.table.columns.position?.[c]===i+c-s&&l.set(i+c-s,e.table.class_names[e.label[c]]);let p=(c,b)=>{let f=N(b).map(_=>l.get(i+c*(_+1)));return f.slice(0,[...f,void 0].indexOf(void 0))},[d,u]=[p(-1,an).reverse().join(""),p(1,Ts).join("")],h=l.get(i);return(h===void 0||!(d||u)?t[o]:void 0)??(h===void 0?void 0:{text:d,marked:h,after:u})}var Mt=({rows:e,previews:t},n)=>bt(e)?n:n.filter(s=>t[V(e,s)]);function mn({pass:e,row:t,onClick:n,note:s}){let{rows:o}=e,[i,a]=St(o,t),[l,p]=Object.entries(pn(o))[0];return r(ve,{preview:Tt(e,t),onClick:n,title:`${Pt(o,t)}: ${i}, predicted as ${a}`,children:[r(Ct,{label:ln(o,t)?`${ln(o,t)}: ${i}`:i,said:ee(o,t)?a:void 0,place:Pt(o,t),figure:l==="Confidence"?S(p(t),0):dn[l](p(t))}),s&&r("small",{children:s})]})}function fe(e){let{pass:t,found:n,note:s}=e,{rows:o}=t,[i,a]=D(),l=Mt(t,n),{sources:p,columns:d}=o.table,u=Object.entries(pn(o)),h=()=>Be("samples.csv",[["index","source_index","position","output","label","prediction",...u.map(([_])=>_.toLowerCase()),"source"],...n.map(_=>[...[d.index,d.source_index,d.position].map(v=>v?.[o.at[_]]),...o.output?[o.names[o.output[_]],o.label[_],o.prediction[_]]:[null,...St(o,_)],...u.map(([,v])=>v(_)),p?.[o.at[_]]])]),m=ue(z(n.map(_=>Z(o,_))),le(o)),c=()=>ue(new Set(n.map(_=>V(o,_))).size,"images"),b=e.summary??`${m}${o.count?` in ${c()}`:""}, the worst first.`,f=l.length===n.length?"":l.length?` ${y(l.length)} of them can be shown, and the list below has all.`:" No picture or text of them is stored.";return r(C,{title:e.title,hint:n.length?b+f:"There are none.",tools:r(R,{children:[e.tools,n.length>0&&r(M,{onClick:h,children:"Download list"})]}),children:[r(re,{items:l,step:30,children:_=>r("div",{class:"tiles",children:_.map(v=>r(mn,{pass:t,row:v,onClick:()=>a(v),note:s?.(v)},v))})}),n.length>0&&r(re,{items:n,step:25,children:_=>r(F,{head:["Sample","Label","Prediction",...u.map(([v])=>`${v}#`),...s?["Note"]:[],...p?["File"]:[]],rows:_.map(v=>({onClick:()=>a(v),cells:[Pt(o,v),...St(o,v),...u.map(([g,x])=>dn[g](x(v))),...s?[s(v)]:[],...p?[p[o.at[v]]]:[]]}))})}),i!==void 0&&i<o.length&&r(Cr,{pass:t,row:i,onClose:()=>a(void 0)})]},e.title)}function Cr({pass:e,row:t,onClose:n}){let{rows:s,worst:o}=e,{run:i,go:a}=T(),l=Y(i,"blame").at(-1),p=L(l,"blame").value,d=p?.errors.find(b=>Cs(b,s,t)),[u,h]=St(s,t),m={Output:ln(s,t),Label:u,Prediction:h,...Object.fromEntries(Object.entries(pn(s)).map(([b,f])=>[b,dn[b](f(t))])),"Source index":s.table.columns.source_index[s.at[t]],File:s.table.sources?.[s.at[t]]},c=s.output?"":`, cell=(${[s.label[t],s.prediction[t]].map(b=>s.table.kind==="multilabel"?JSON.stringify(s.names[b]):b).join(", ")})`;return r(ks,{title:`Sample ${Pt(s,t)}`,onClose:n,children:[r("div",{class:"detail",children:[r(_e,{preview:Tt(e,t)}),r(kt,{facts:m})]}),o?.images&&r(on,{found:o,only:V(s,t)}),p&&d?r(R,{children:[r(tn,{blame:p,query:d.query}),r(M,{class:"link",onClick:()=>a({view:"blame",chosen:{folder:l?.path,query:d.query}}),children:"See the proof, and the other mistakes \u2192"})]}):ee(s,t)&&s.prediction[t]!==ge&&r(R,{children:[r("p",{class:"hint",children:"To see the training samples behind mistakes like this one, save their blame in the run's folder:"}),r("pre",{children:`blame(module, train_loader, val_loader, loop${c}).save(f"{trainer.log_dir}/blame")`})]})]})}var Ms=`:root {
  color-scheme: light dark;
  --page: light-dark(#f4f5f7, #232427);
  --panel: light-dark(#fff, #303236);
  --soft: light-dark(#f1f3f6, #3a3d42);
  --border: light-dark(#dfe2e7, #474a50);
  --text: light-dark(#1d2330, #eceef1);
  --faint: light-dark(#626b7a, #a9afb9);
  --accent: light-dark(#2563c9, #7fb0ff);
  --mark: light-dark(#5b8fe3, #5b8fe3);
  --good: light-dark(#1c7a4a, #6fd19c);
  --bad: light-dark(#c0392b, #ff9285);
  --hot: light-dark(#f2705f, #c9483a);
  --chosen: color-mix(in srgb, var(--accent) 13%, transparent);
}
* {
  box-sizing: border-box;
}
body {
  margin: 0;
  background: var(--page);
  color: var(--text);
  font:
    14px / 1.45 system-ui,
    "Segoe UI",
    Roboto,
    sans-serif;
  font-variant-numeric: tabular-nums;
}
h2,
h3,
p,
dl,
dd,
figure {
  margin: 0;
}
h2 {
  font-size: 16px;
  font-weight: 600;
  overflow-wrap: anywhere;
}
h3 {
  margin-bottom: 8px;
  font-size: 14px;
  font-weight: 600;
}
b {
  font-weight: 600;
}
small,
.hint,
.faint {
  color: var(--faint);
}
small,
.hint {
  font-size: 12.5px;
}
.good {
  color: var(--good);
}
.bad {
  color: var(--bad);
}
pre,
code {
  font:
    12.5px / 1.6 ui-monospace,
    Menlo,
    Consolas,
    monospace;
}
pre {
  margin: 0;
  padding: 10px 14px;
  border-radius: 6px;
  background: var(--soft);
  white-space: pre-wrap;
  overflow-wrap: anywhere;
  text-align: left;
}
mark {
  border-radius: 2px;
  background: color-mix(in srgb, var(--hot) 35%, transparent);
  color: inherit;
}
kbd {
  padding: 0 6px;
  border: 1px solid;
  border-radius: 4px;
  font: inherit;
  font-size: 11.5px;
  opacity: 0.7;
}
summary {
  margin-bottom: 12px;
  color: var(--faint);
  cursor: pointer;
}

/* Controls */
button,
input,
select {
  color: inherit;
  font: inherit;
}
button {
  padding: 0;
  border: 0;
  background: none;
  text-align: inherit;
  cursor: pointer;
}
:focus-visible {
  outline: 2px solid var(--accent);
  outline-offset: 1px;
}
[tabindex="-1"]:focus-visible {
  outline: none;
}
.button,
select,
input {
  padding: 4px 10px;
  border: 1px solid var(--border);
  border-radius: 6px;
  background: var(--panel);
  font-size: 13px;
}
::placeholder {
  color: var(--faint);
}
.button {
  white-space: nowrap;
}
.button:hover,
.pair:hover,
.tab:hover {
  background: var(--soft);
}
.button[aria-pressed="true"] {
  border-color: var(--accent);
  background: var(--chosen);
}
.button.primary {
  border-color: var(--accent);
  background: var(--accent);
  color: var(--panel);
  font-weight: 600;
}
.button.more {
  align-self: center;
}
.link {
  align-self: start;
  margin-top: auto;
  color: var(--accent);
  font-weight: 500;
}
.link:hover {
  text-decoration: underline;
}
.select,
.tools {
  display: flex;
  align-items: center;
  gap: 8px;
  min-width: 0;
}
.select > span {
  color: var(--faint);
  font-size: 13px;
}
select {
  min-width: 0;
  max-width: 300px;
  text-overflow: ellipsis;
}

/* The frame */
.top,
main {
  padding-inline: max(20px, 50% - 880px);
}
.top {
  position: sticky;
  top: 0;
  z-index: 3;
  display: flex;
  flex-wrap: wrap;
  justify-content: space-between;
  gap: 0 16px;
  border-bottom: 1px solid var(--border);
  background: var(--panel);
}
.top nav {
  display: flex;
  flex-wrap: wrap;
  gap: 0 24px;
}
.top .tools {
  gap: 16px;
  padding-block: 6px;
}
.question {
  padding: 13px 0 10px;
  border-bottom: 3px solid transparent;
  color: var(--faint);
  font-size: 15px;
  font-weight: 500;
}
.question:hover {
  color: var(--text);
}
.question[aria-pressed="true"] {
  border-color: var(--accent);
  color: var(--text);
}
main,
.stack,
.panel {
  display: flex;
  flex-direction: column;
  gap: 14px;
  min-width: 0;
}
main {
  padding-block: 14px;
}
.tabs {
  display: flex;
  flex-wrap: wrap;
  gap: 4px;
}
.tab {
  padding: 4px 14px;
  border-radius: 99px;
}
.tab[aria-pressed="true"] {
  background: var(--chosen);
  color: var(--accent);
}
.split {
  display: grid;
  grid-template-columns: minmax(0, 5fr) minmax(0, 6fr);
  gap: 14px;
  align-items: start;
}
/* Each side scrolls by itself, so that the samples stay in sight of what was clicked. */
@media (width >= 900px) and (height >= 560px) {
  .split > * {
    max-height: calc(100vh - 122px);
    overflow-y: auto;
    scrollbar-width: thin;
  }
}
:is(.stack, .panel) > * {
  flex: none;
}
.split.review {
  grid-template-columns: 460px minmax(0, 1fr);
}
.cards,
.columns {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(min(390px, 100%), 1fr));
  gap: 14px;
}
.columns {
  grid-template-columns: repeat(auto-fit, minmax(min(320px, 100%), 1fr));
  gap: 32px;
}
.columns h3 {
  margin: 0;
}
.panel,
.stat {
  border: 1px solid var(--border);
  border-radius: 10px;
  background: var(--panel);
}
.panel {
  gap: 12px;
  padding: 14px 16px 16px;
}
.panel > header {
  display: flex;
  flex-wrap: wrap;
  align-items: center;
  justify-content: space-between;
  gap: 6px 12px;
  min-height: 28px;
}
.panel > header + .hint {
  margin-top: -8px;
}
.words {
  margin-top: -4px;
  overflow-wrap: anywhere;
}
.empty {
  display: grid;
  gap: 12px;
  max-width: 640px;
  margin: 12vh auto 0;
  text-align: center;
}
.empty h2 {
  font-size: 19px;
}
.empty p,
.loading {
  color: var(--faint);
}
.empty pre {
  justify-self: center;
  border: 1px solid var(--border);
  background: var(--panel);
}
.loading {
  padding: 40px;
  text-align: center;
}
.notice {
  padding: 9px 14px;
  border-left: 3px solid #e0a21a;
  border-radius: 6px;
  background: color-mix(in srgb, #e0a21a 14%, var(--panel));
  overflow-wrap: anywhere;
}
.stats {
  display: grid;
  grid-template-columns: repeat(auto-fit, minmax(170px, 1fr));
  gap: 14px;
}
.stats:empty,
.tiles:empty,
.figures:empty,
.thumbnails:empty {
  display: none;
}
.stat {
  display: grid;
  align-content: start;
  padding: 10px 16px;
}
.stat > span {
  color: var(--faint);
}
.stat strong {
  font-size: 26px;
  font-weight: 600;
  line-height: 1.3;
}
button.stat:hover,
.stat[aria-pressed="true"] {
  border-color: var(--accent);
}
.stat[aria-pressed="true"] {
  background: var(--chosen);
}
.badge {
  padding: 1px 8px;
  border-radius: 99px;
  background: color-mix(in srgb, currentcolor 14%, transparent);
  font-size: 12px;
  white-space: nowrap;
}
dialog {
  width: min(860px, 94vw);
  padding: 0;
  border: 0;
  border-radius: 10px;
  background: none;
  color: inherit;
}
dialog::backdrop {
  background: #0008;
}

/* Tables */
.scrolls {
  overflow-x: auto;
}
.list {
  width: 100%;
  border-collapse: collapse;
  font-size: 13px;
}
.list th {
  color: var(--faint);
  font-size: 12px;
  font-weight: 500;
  text-align: left;
}
.list :is(th, td) {
  max-width: 240px;
  padding: 5px 8px;
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.list td {
  border-top: 1px solid var(--border);
}
.list td:has(.interval, .bar) {
  width: 34%;
}
.list .number {
  text-align: right;
}
.list tr {
  position: relative;
}
.list tr:has(.row):hover {
  background: var(--soft);
}
.list tr:has(.row[aria-pressed="true"]) {
  background: var(--chosen);
}
.row {
  max-width: 100%;
  overflow: hidden;
  text-overflow: ellipsis;
  vertical-align: bottom;
  white-space: nowrap;
}
.row::after {
  position: absolute;
  inset: 0;
  z-index: 1;
  content: "";
}
.list td:has(.cell) {
  width: 19%;
  padding: 2px;
}
.list .cell {
  height: 26px;
  padding-right: 6px;
  text-align: right;
}
.matrix {
  width: 100%;
  border-spacing: 2px;
  font-size: 12.5px;
}
.matrix :is(th, td) {
  padding: 0;
  font-weight: 500;
}
.matrix td:has(.cell) {
  width: var(--width);
}
.matrix th span {
  display: block;
  max-width: 110px;
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.matrix th[scope="row"] span {
  margin-left: auto;
  padding-right: 6px;
  text-align: right;
}
.matrix th[scope="col"] {
  vertical-align: bottom;
}
.matrix th[scope="col"] span {
  margin: 0 auto 2px;
}
.matrix.slanted th[scope="col"] span {
  max-height: 100px;
  rotate: 180deg;
  writing-mode: vertical-rl;
}
.matrix .recall {
  padding-left: 6px;
  color: var(--faint);
  font-weight: 400;
  text-align: right;
}
.cell {
  display: block;
  width: 100%;
  min-width: 22px;
  height: clamp(30px, 2.7vw, 50px);
  border-radius: 4px;
  background: color-mix(in srgb, var(--hot) calc(12% + var(--share) * 78%), transparent);
  text-align: center;
}
.few .cell {
  height: 54px;
  font-size: 15px;
}
.cell.right {
  background: color-mix(in srgb, var(--mark) calc(8% + var(--share) * 30%), transparent);
}
.cell:disabled {
  background: color-mix(in srgb, var(--soft) 60%, transparent);
  cursor: default;
}
.cell:enabled:hover,
.cell[aria-pressed="true"] {
  outline: 2px solid var(--text);
  outline-offset: -2px;
}

/* Samples */
.tiles {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(104px, 1fr));
  gap: 6px;
}
.tiles.small {
  grid-template-columns: repeat(auto-fill, minmax(84px, 1fr));
}
.tiles.strip {
  grid-template-columns: repeat(auto-fill, minmax(84px, 1fr));
  grid-template-rows: auto;
  grid-auto-rows: 0;
  row-gap: 0;
  overflow: hidden;
}
.tiles.tiles:has(q) {
  grid-template-columns: repeat(auto-fill, minmax(250px, 1fr));
}
.tile {
  display: flex;
  flex-direction: column;
  gap: 3px;
  min-width: 0;
  padding: 4px;
  border: 2px solid transparent;
  border-radius: 8px;
  font-size: 12.5px;
  line-height: 1.35;
}
button.tile:hover {
  background: var(--soft);
}
.tile[aria-pressed="true"] {
  border-color: var(--accent);
  background: var(--chosen);
}
.caption {
  width: 100%;
}
.caption > span {
  display: flex;
  align-items: center;
  justify-content: space-between;
  gap: 6px;
}
.caption > .verdict {
  display: grid;
  grid-template: "label place" "said figure" / 1fr auto;
  gap: 0 6px;
}
.tile:has(img) .verdict.long {
  grid-template: "label label" "said said" "place figure" / 1fr auto;
}
.verdict > :nth-child(1) {
  grid-area: label;
}
.verdict > :nth-child(2) {
  grid-area: said;
}
.verdict > :nth-child(3) {
  grid-area: place;
}
.verdict > :nth-child(4) {
  grid-area: figure;
}
.verdict > small {
  justify-self: end;
}
.tile:has(img) .verdict.long > :nth-child(3) {
  justify-self: start;
}
.caption > small {
  display: block;
}
.caption :is(b, span, small) {
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.caption span small {
  flex: none;
  font-size: 11.5px;
}
.caption .bar {
  flex: 1;
  min-width: 0;
}
.caption .edit {
  display: block;
  color: var(--faint);
}
.decided .sample {
  opacity: 0.45;
}
.decided .edit {
  color: var(--good);
  font-weight: 600;
}
.decided.drop .edit {
  color: var(--bad);
}
.decided.relabel .edit {
  color: var(--accent);
}
.sample {
  width: 100%;
  border-radius: 5px;
  background: var(--soft);
}
img.sample {
  aspect-ratio: 1;
  object-fit: contain;
}
q.sample {
  flex: 1;
  max-height: calc(5lh + 7px);
  padding: 7px 10px;
  overflow: auto;
  font-size: 13px;
  quotes: none;
  white-space: pre-wrap;
  overflow-wrap: anywhere;
}
.strip q.sample {
  max-height: calc(3lh + 7px);
}
.sample.none {
  display: grid;
  place-content: center;
  aspect-ratio: 1;
  color: var(--faint);
  font-size: 12px;
}
.detail {
  display: flex;
  flex-wrap: wrap;
  gap: 16px;
}
.detail :is(img, .none) {
  width: 192px;
}
.detail q.sample {
  flex-basis: 100%;
  min-height: calc(2lh + 14px);
  max-height: 16em;
  font-size: 15px;
}
.detail dl {
  display: grid;
  flex: 1;
  grid-template-columns: auto 1fr;
  gap: 4px 14px;
  align-content: start;
  align-items: baseline;
  overflow-wrap: anywhere;
}
dt {
  color: var(--faint);
  font-size: 13px;
  white-space: nowrap;
}
.detail:has(q) .large {
  font-size: 16px;
}
.large {
  font-size: 22px;
  font-weight: 600;
  line-height: 1.2;
}
.choices {
  display: grid;
  grid-template-columns: 1fr 1fr;
  gap: 6px;
}
.choice {
  position: relative;
  display: flex;
  align-items: center;
  justify-content: space-between;
  gap: 8px;
  min-width: 0;
}
.button.choice,
.choice input {
  width: 100%;
  padding: 7px 10px;
}
.choice span {
  white-space: normal;
  overflow-wrap: anywhere;
}
.choice.primary,
.wide .choice:nth-child(n + 4) {
  grid-column: 1 / -1;
}
label.choice kbd {
  position: absolute;
  right: 11px;
}
label.choice:is(:hover, :focus-within) kbd {
  display: none;
}
.pair {
  display: flex;
  flex-wrap: wrap;
  align-items: center;
  justify-content: space-between;
  gap: 4px 10px;
  margin: -4px -8px;
  padding: 4px 8px;
  border-radius: 6px;
  font-size: 13px;
  overflow-wrap: anywhere;
}
.pair > :first-child {
  flex: 1;
}
.thumbnails {
  display: flex;
  gap: 3px;
}
.thumbnails img {
  width: 48px;
}
.thumbnails:has(q),
.pair .case {
  flex-basis: 100%;
  min-width: 0;
}
.thumbnails q:not(:has(mark)) {
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.thumbnails q + q {
  display: none;
}
.case {
  padding: 6px 10px;
  border-radius: 6px;
  background: var(--soft);
  font-size: 13px;
}
.case p {
  display: flex;
  justify-content: space-between;
  gap: 16px;
  overflow-wrap: anywhere;
}
.case b {
  flex: none;
  max-width: 45%;
  font-weight: 500;
  text-align: right;
}
.figures {
  display: flex;
  flex-wrap: wrap;
  gap: 14px;
  align-items: start;
}
.figures img {
  max-width: min(100%, 820px);
  border-radius: 6px;
}

.span {
  display: grid;
  grid-template-columns: 124px 1fr;
  gap: 0 12px;
  align-items: baseline;
  padding-top: 8px;
  border-top: 1px solid var(--border);
}
.cards .span {
  grid-template-columns: 1fr;
}
.span p {
  line-height: 1.7;
  white-space: pre-wrap;
  overflow-wrap: anywhere;
}
.span mark {
  background: color-mix(in srgb, var(--hot) calc(var(--share) * 85%), transparent);
}
.span mark:hover {
  outline: 1px solid var(--text);
}
.masks {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr));
  gap: 14px 24px;
}
.masks figure {
  display: grid;
  grid-template-columns: repeat(3, 1fr);
  gap: 2px 4px;
}
.masks img.sample {
  aspect-ratio: auto;
  image-rendering: pixelated;
}
.legend {
  display: flex;
  flex-wrap: wrap;
  gap: 2px 14px;
  font-size: 12.5px;
}
.legend i {
  display: inline-block;
  width: 10px;
  height: 10px;
  margin-right: 5px;
  border-radius: 2px;
}

/* Charts */
.plot {
  position: relative;
  padding: 8px 14px 0;
  color: var(--faint);
  font-size: 11.5px;
}
.plot.with-y {
  padding-left: 62px;
}
.plot figcaption {
  margin-top: 20px;
  text-align: center;
}
.area {
  position: relative;
  border-bottom: 1px solid var(--faint);
}
.y-title {
  position: absolute;
  inset: 0 auto 36px 0;
  text-align: center;
  rotate: 180deg;
  writing-mode: vertical-rl;
}
.x-tick {
  position: absolute;
  top: calc(100% + 3px);
  translate: -50%;
}
.y-tick {
  position: absolute;
  inset-inline: 0;
  border-top: 1px solid color-mix(in srgb, var(--border) 60%, transparent);
}
.y-tick span {
  position: absolute;
  right: calc(100% + 6px);
  translate: 0 -50%;
}
.marks,
.bins,
.mirrored,
.area input {
  position: absolute;
  inset: 0;
  width: 100%;
  height: 100%;
}
.marks {
  pointer-events: none;
}
.marks line {
  stroke: var(--text);
  stroke-dasharray: 4 4;
  opacity: 0.6;
}
.marks circle {
  fill: var(--mark);
  opacity: 0.7;
}
.bins,
.mirrored {
  display: flex;
}
.bins > *,
.mirrored > span {
  position: relative;
  flex: 1;
}
.bin i {
  position: absolute;
  inset: auto 1px 0;
  background: var(--mark);
}
.bin .gap {
  border-block: 1px solid var(--hot);
  background: repeating-linear-gradient(135deg, var(--hatch) 0 1.5px, transparent 1.5px 5px);
}
.bin .gap.over {
  --hatch: var(--hot);
}
.bin .gap:not(.over) {
  --hatch: var(--panel);
  border-color: transparent;
}
.bin.sparse i {
  opacity: 0.4;
}
button.bin:hover,
.bin[aria-pressed="true"] {
  background: var(--chosen);
}
.bin[aria-pressed="true"] {
  outline: 2px solid var(--text);
  outline-offset: -1px;
  z-index: 1;
  border-radius: 2px;
}
.mirrored > span > span {
  display: flex;
  align-items: end;
  height: 50%;
}
.mirrored > span > span + span {
  align-items: start;
  border-top: 1px solid var(--border);
}
.mirrored i {
  flex: 1;
  margin-inline: 0.5px;
  background: var(--mark);
}
.mirrored i.bad {
  background: var(--hot);
}
.mirrored small {
  position: absolute;
  top: 0;
  left: 20%;
  font-size: 11.5px;
}
.mirrored small + small {
  top: auto;
  bottom: 2px;
  left: auto;
  right: 4%;
}
.threshold {
  position: absolute;
  inset-block: -6px 0;
  width: 2px;
  margin-left: -1px;
  background: var(--text);
}
.threshold::before {
  position: absolute;
  top: -4px;
  left: -7px;
  width: 16px;
  height: 16px;
  border: 3px solid var(--text);
  border-radius: 50%;
  background: var(--panel);
  box-sizing: border-box;
  content: "";
}
.area input {
  inset: -10px -8px 0;
  width: calc(100% + 16px);
  height: calc(100% + 10px);
  margin: 0;
  padding: 0;
  opacity: 0;
  cursor: ew-resize;
}
.area:has(input:focus-visible) .threshold::before {
  border-color: var(--accent);
}
.meters {
  display: grid;
  grid-template-columns: repeat(3, 1fr);
  gap: 16px;
}
.meters dd {
  font-size: 17px;
  font-weight: 600;
}
.bar,
.interval {
  position: relative;
  display: block;
  min-width: 60px;
}
:is(.bar, .interval):not(.good, .bad, .faint) {
  color: var(--mark);
}
.bar {
  height: 6px;
  border-radius: 3px;
  background: color-mix(in srgb, var(--faint) 18%, transparent);
}
.bar i {
  display: block;
  height: 100%;
  border-radius: inherit;
  background: currentcolor;
}
.interval {
  height: 18px;
}
.interval i {
  position: absolute;
}
.interval .line {
  inset-block: -5px;
  border-left: 1px dashed var(--faint);
}
.whisker {
  top: 7px;
  height: 4px;
  border-radius: 2px;
  background: currentcolor;
  opacity: 0.45;
}
.dot {
  top: 4px;
  width: 10px;
  height: 10px;
  margin-left: -5px;
  border-radius: 50%;
  background: currentcolor;
}
.dot.seed {
  opacity: 0.6;
}

@media (width < 900px) {
  .split,
  .split.review {
    grid-template-columns: minmax(0, 1fr);
  }
}
`;var fn="Evaluate both models on the same data, split with the same seed.",$s=`These passes are of different samples. ${fn}`,J=(e,t)=>e.table.columns.source_index[e.at[t]];function Rs(e,t){if(e.table.kind!==t.table.kind)return`These passes are of different tasks. ${fn}`;let n=o=>o.table.class_names.every((i,a)=>i===String(a)),s=!n(e)&&!n(t)&&e.names.some((o,i)=>o!==t.names[i]);return e.names.length!==t.names.length||s?`These passes have different classes. ${fn}`:J(e,0)<0||J(t,0)<0?"One of these passes does not know which samples its rows are.":t.table.kind==="pixels"?Mr(e,je(t)):Sr(e,t)}function Sr(e,t){let[n,s]=[e,t].map(Tr),o=(c,b)=>J(e,n[b])===J(t,c)&&e.label[n[b]]===t.label[c];if(n.length!==s.length||!s.every(o))return $s;let i=new Array(t.length);s.forEach((c,b)=>{i[c]=n[b]});let a=(c,b)=>c.output?c.loss[b]:Number(ee(c,b)),l=c=>a(e,i[c])-a(t,c),p=new Map;for(let c of N(t.length).filter(l))p.set(J(t,c),(p.get(J(t,c))??0)+l(c));let d=c=>Math.abs(e.loss[i[c]]-t.loss[c]),[u,h]=[1,-1].map(c=>te(t,b=>c*l(b)>0).sort((b,f)=>d(f)-d(b))),m=c=>e.prediction[i[c]];return{rows:t,unit:le(t),fixed:u,broken:h,samples:[1,-1].map(c=>[...p.values()].filter(b=>c*b>0).length),before:c=>`before: ${t.output?K(m(c)):X(t,m(c))}`}}function Tr(e){let t=n=>e.table.columns.position?.[e.at[n]]??0;return N(e.length).sort((n,s)=>J(e,n)-J(e,s)||t(n)-t(s)||n-s)}function Mr(e,t){if(Xe(e)||Xe(t))return"These passes are too large to compare here. Use lit-attrib compare.";let[n,s]=[e,t].map($r);if(n.size!==s.size||[...s].some(([d,u])=>n.get(d)?.pixels!==u.pixels))return $s;let o=(d,u)=>{let{wrong:h=0,pixels:m=1}=d.get(J(t,u))??{};return 1-h/m},i=d=>o(s,d)-o(n,d),a=[...s.values()].map(d=>d.row).sort((d,u)=>Math.abs(i(u))-Math.abs(i(d))),[l,p]=[1,-1].map(d=>a.filter(u=>d*i(u)>0));return{rows:t,unit:"images",fixed:l,broken:p,samples:[l.length,p.length],before:d=>`${S(o(n,d),0)} \u2192 ${S(o(s,d),0)}`}}function $r(e){let t=new Map,n=(s,o)=>Number(ee(e,o))-Number(ee(e,s));for(let s of te(e,()=>!0).sort(n)){let o=t.get(J(e,s))??{row:s,pixels:0,wrong:0};o.pixels+=Z(e,s),o.wrong+=ee(e,s)?Z(e,s):0,t.set(J(e,s),o)}return t}function Ns(e,t){let n=-(e+t)*Math.LN2,s=0;for(let o=0;o<=Math.min(e,t);o++)s+=Math.exp(n),n+=Math.log((e+t-o)/(o+1));return Math.min(1,2*s)}function Es(e){let t=T(),{listing:n,run:s,chosen:o}=t,i=[...n.runs.filter(f=>f!==s),s].flatMap(f=>Ie(f).filter(_=>_!==t.pass&&(f===s||!_.superseded)).toReversed().map(_=>({run:f,folder:_,name:`${We(f,n)}: ${Le(_,f,n)}`}))),a=f=>Number.parseInt(f?.parts.predictions??"",10),l=i.find(f=>Math.abs(a(f.folder)-a(t.pass))<100),p=i.find(f=>f.folder.path===o.folder)??l??i.find(f=>f.run===s)??i[0],{value:d,problem:u}=L(p?.folder,"predictions"),h=ht(p?.run??s,p?.folder,d?.fingerprint),m=O(()=>d&&gt(d),[d]),c=O(()=>m&&Rs(m,e.rows),[m,e.rows]);if(!p)return r(A,{title:"There is no other pass to compare with",children:we?"A report holds one run. TensorBoard's lit_attrib tab compares any two under its log folder.":"Evaluate another model on the same samples, and log it under this log folder."});let b=r(de,{label:"Against",value:p.folder.path,options:i.map(f=>[f.folder.path,f.name]),onChange:f=>e.choose({folder:f})});return m&&typeof c=="object"?r(Er,{pass:e,before:m,changes:c,previews:h,select:b}):r(C,{title:"Compare",tools:b,children:r(B,{problem:typeof c=="string"?c:u})})}function Rr(e){let{rows:t,accuracy:n}=e,s=()=>({Accuracy:S(n),ECE:E(Pe(t).ece)});return{...vt(e),...!t.output&&s()}}function Nr({rows:e,unit:t}){return e.output?{fixed:["Closer",`${t} with a smaller error`],broken:["Further off",`${t} with a larger error`]}:e.count?{fixed:["Fixed",`${t} with fewer wrong pixels`],broken:["Broken",`${t} with more wrong pixels`]}:{fixed:["Fixed",`${t} that are now right`],broken:["Broken",`${t} that are now wrong`]}}function Er({pass:e,before:t,changes:n,previews:s,select:o}){let{confusion:i}=e,{rows:a,samples:l}=n,{chosen:p}=T(),d=p.change??"fixed",u=O(()=>new De(t),[t]),h=O(()=>[u,i].map(Rr),[u,i]),m=Nr(n),c=Ns(l[0],l[1]),b=c>=.05?"Neither is clearly better":`This pass is ${l[0]>l[1]?"better":"worse"} on more samples`,f=P=>i.count(P,P)-u.count(P,P),_=N(a.names.length).filter(f).sort((P,U)=>Math.abs(f(U))-Math.abs(f(P))),v=[t,a].map(P=>P.table.fingerprint?.split(":")),g=v[0]&&v[1]&&v[0][0]===v[1][0]&&v[0][1]!==v[1][1],x=new Map;for(let P=0;P<t.length;P++)s[V(t,P)]&&x.set(J(t,P),s[V(t,P)]);let w=Object.fromEntries(n[d].map(P=>[V(a,P),x.get(J(a,P))]));return r("div",{class:"split",children:[r("div",{class:"stack",children:[r(C,{title:b,tools:o,hint:`${a.output?"The sign test":"McNemar's exact test"} on the samples that changed gives p ${c<.001?"< 0.001":`= ${E(c)}`}.`,children:[g&&r(G,{children:"The labels of these passes agree, but their inputs do not. Trust this only if they are the same samples, prepared differently."}),r("div",{class:"stats",children:["fixed","broken"].map(P=>r(M,{class:"stat",pressed:P===d,onClick:()=>e.choose({...p,change:P}),children:[r("span",{children:m[P][0]}),r("strong",{class:P==="fixed"?"good":"bad",children:y(n[P].length)}),r("small",{children:m[P][1]})]},P))}),r(F,{head:["Figure","The other#","This pass#"],rows:Object.keys(h[0]).map(P=>({cells:[P,h[0][P],h[1][P]]}))})]}),_.length>0&&r(C,{title:"Recall by class",hint:"The classes that changed most come first.",children:r(re,{items:_,step:10,children:P=>r(F,{head:["Class","The other#","This pass#","More right#"],rows:P.map(U=>({cells:[a.names[U],S(u.recall(U)),S(i.recall(U)),ce(f(U),y)]}))})})})]}),r(fe,{pass:{...e,rows:a,previews:g?e.previews:{...w,...e.previews}},found:n[d],title:m[d][0],summary:`${ue(n[d].length,n.unit)}, the largest change first.${a.count?" Each shows its worst mistake, and its accuracy before and now.":""}`,note:n.before})]})}var et=e=>S(e,0),hn=e=>`${et(e/Ce)} to ${et((e+1)/Ce)}`;function Os(e){let{rows:t,choose:n}=e,{bins:s,ece:o}=O(()=>Pe(t),[t]),i=s.map(u=>Math.abs(u.right-u.confidence)),a=T().chosen.bin??i.indexOf(Math.max(...i)),l=O(()=>te(t,u=>Zt(t,u)===a),[t,a]),p=t.table.kind==="classes",d=s.map((u,h)=>({...u,number:h})).filter(u=>u.count);return r("div",{class:"split",children:[r(C,{title:"Reliability",hint:`If the model's confidence can be trusted, each bar ends at the diagonal; the hatched part is what it misses by. Over these ${Ce} bins, the ECE is ${E(o)}. Click a bar for its samples.`,children:[r(gn,{rows:t,bin:a,height:280,onClick:u=>n({bin:u})}),r(F,{head:["Bin","Count#","Confidence#","Accuracy#",...p?["95% interval#"]:[]],rows:d.toReversed().map(u=>({cells:[hn(u.number),y(u.count),S(u.confidence/u.count),S(u.right/u.count),...p?[xt(u.right,u.count).map(et).join(" to ")]:[]],onClick:()=>n({bin:u.number}),pressed:u.number===a}))})]}),r(fe,{pass:e,found:l,title:`Confidence from ${hn(a)}`})]})}function gn(e){let{rows:t}=e,{bins:n}=O(()=>Pe(t),[t]),s=o=>I([0,1],o);return r(pe,{x:{span:[0,1],title:"Confidence",show:et},y:{span:[0,1],title:"Accuracy",show:et},height:e.height,children:[r("div",{class:"bins",children:n.map(({count:o,right:i,confidence:a},l)=>{if(!o)return r("span",{},l);let[p,d]=[i/o,a/o],u=`${hn(l)}: ${S(p)} of ${ue(o,le(t))} are right`;return r(M,{class:o<10?"bin sparse":"bin",title:u,pressed:l===e.bin,onClick:()=>e.onClick(l),children:[r("i",{style:{height:s(p)}}),r("i",{class:d>p?"gap over":"gap",style:{bottom:s(Math.min(p,d)),height:s(Math.abs(p-d))}})]},l)})}),r(wt,{})]})}var Or=20,Lr=14,$t=50;function Ls(e){let{choose:t}=e,{cell:n}=T().chosen,s=O(()=>je(e.rows),[e.rows]),o=O(()=>te(s,n?_t(s,...n):i=>ee(s,i)),[s,n]);return r("div",{class:"split",children:[r("div",{class:"stack",children:[s.yes&&r(Ir,{...e}),s.table.kind==="multilabel"?r(Br,{...e}):r(Fr,{...e})]}),r(fe,{pass:{...e,rows:s},found:o,title:n?tt(e,...n):"All mistakes",tools:n&&r(M,{onClick:()=>t({}),children:"All mistakes"})})]})}function tt({rows:e},t,n){return n===ge?`\u201C${X(e,t)}\u201D without a prediction`:e.table.kind==="multilabel"?`${t===n?"True":"False"} ${n%2?"positives":"negatives"} of \u201C${X(e,t|1)}\u201D`:`\u201C${X(e,t)}\u201D ${t===n?"predicted rightly":`taken for \u201C${X(e,n)}\u201D`}`}function Fr(e){let{rows:t,confusion:n,choose:s}=e,{cell:o}=T().chosen,[i,a]=D(""),l=t.names.map(h=>h.toLowerCase().includes(i.trim().toLowerCase())),p=i.trim()?n.cells.filter(h=>l[h.label]||l[h.prediction]):n.confused,d=t.names.length<=Or,u=d?N(t.names.length):Ar(p.length?p:n.cells);return r(R,{children:[r(C,{title:"Confusion matrix",hint:`Rows are labels, and columns are predictions. Click a cell for its samples.${d?"":` These are ${u.length} of ${y(t.names.length)} classes; search for any other.`}`,tools:!d&&r("input",{type:"search",placeholder:"Find a class","aria-label":"Find a class",value:i,onInput:h=>a(h.currentTarget.value)}),children:r(qr,{...e,classes:u})}),(t.names.length>2||p.some(h=>h.prediction===ge))&&r(C,{title:i.trim()?`Cells of \u201C${i.trim()}\u201D`:"Most confused",children:r(re,{items:p,step:10,children:h=>r(F,{head:["Label","Prediction","Count#","Share of the label#"],rows:h.map(({label:m,prediction:c,count:b})=>({cells:[X(t,m),X(t,c),y(b),S(b/n.support[m])],onClick:()=>s({cell:[m,c]}),pressed:o?.[0]===m&&o[1]===c}))})},i)})]})}function Ar(e){let t=new Set;for(let{label:n,prediction:s}of e){if(t.size>=Lr-1)break;t.add(n).add(s).delete(ge)}return[...t]}function qr({classes:e,...t}){let{rows:n,confusion:s}=t,o=Math.max(1,...e.flatMap(a=>e.map(l=>a===l?0:s.count(a,l)))),i=e.some(a=>n.names[a].length>30/e.length);return r("div",{class:"scrolls",children:r("table",{class:`matrix ${i?"slanted":""} ${e.length<6?"few":""}`,style:{"--width":`${90/e.length}%`},children:[r("thead",{children:r("tr",{children:[r("td",{}),e.map(a=>r("th",{scope:"col",title:n.names[a],children:r("span",{children:n.names[a]})},a)),r("th",{scope:"col",class:"recall",children:"Recall"})]})}),r("tbody",{children:e.map(a=>r("tr",{children:[r("th",{scope:"row",title:n.names[a],children:r("span",{children:n.names[a]})}),e.map(l=>r("td",{children:r(Fs,{...t,cell:[a,l],fullest:a===l?s.support[a]:o,narrow:e.length>5})},l)),r("td",{class:"recall",children:S(s.recall(a),0)})]},a))})]})})}function Fs({cell:e,fullest:t,narrow:n,...s}){let o=T().chosen.cell,i=s.confusion.count(...e),a=`${tt(s,...e)}: ${y(i)}`;return r("button",{type:"button",class:e[0]===e[1]?"cell right":"cell",style:{"--share":i/Math.max(1,t)},disabled:!i,title:a,"aria-label":a,"aria-pressed":o?.[0]===e[0]&&o[1]===e[1],onClick:()=>s.choose({cell:e}),children:i?(n?bs:y)(i):""})}var As=e=>[[e,e+1],[e+1,e],[e+1,e+1],[e,e]];function Br(e){let{rows:t,confusion:n}=e,s=a=>n.count(a,a+1)+n.count(a+1,a),o=O(()=>N(t.names.length/2).sort((a,l)=>s(2*l)-s(2*a)),[t.table]),i=Math.max(...o.map(a=>s(2*a)));return r(C,{title:"Labels",hint:"Those with the most mistakes come first. Click a count for its samples.",children:r(re,{items:o,step:15,children:a=>r(F,{head:["Label","False pos.#","False neg.#","True pos.#","True neg.#"],rows:a.map(l=>({cells:[t.names[2*l+1],...As(2*l).map(p=>r(Fs,{...e,cell:p,fullest:p[0]===p[1]?n.support[p[0]]:i},p.join()))]}))})})})}function Ir({rows:e,confusion:t}){let{place:n,chosen:s,go:o}=T(),i=e.table.threshold,a=n.threshold??i,l=e.table.kind==="multilabel"&&s.cell?s.cell[0]>>1:void 0,p=O(()=>{let g=N($t).map(()=>[0,0]);for(let x=0;x<e.length;x++){let w=e.yes?.[x]??Number.NaN;w>=0&&(l===void 0||e.label[x]>>1===l)&&g[Math.min($t-1,Math.floor(w*$t))][e.label[x]%2]++}return g},[e.table,l]),d=l===void 0?N(e.names.length/2):[l],[u,,h]=N(3).map(g=>z(d.map(x=>t.count(...As(2*x)[g])))),m=h/(h+u),c=h/z(d.map(g=>t.support[2*g+1])),[b,f]=d.length>1?["no","yes"]:e.names.slice(2*d[0]),_=g=>I([0,Math.log1p(Math.max(...p.flat()))],Math.log1p(g)),v=g=>o({threshold:g},{replace:!0});return r(C,{title:`Threshold ${a.toFixed(2)}`,hint:"Drag it to see what another threshold would give. The heights are logarithmic.",tools:a!==i&&r(M,{onClick:()=>v(),children:["Back to ",i]}),children:[r(pe,{x:{span:[0,1],title:d.length>1?"Probability of yes, over all labels":`Probability of \u201C${f}\u201D`},height:130,children:[r("div",{class:"mirrored",children:[p.map(([g,x],w)=>{let P=(w+.5)/$t>a;return r("span",{children:[r("span",{children:r("i",{class:P?"":"bad",style:{height:_(x)}})}),r("span",{children:r("i",{class:P?"bad":"",style:{height:_(g)}})})]},w)}),r("small",{children:["Labelled ",f]}),r("small",{children:["Labelled ",b]})]}),r("i",{class:"threshold",style:{left:I([0,1],a)}}),r("input",{type:"range","aria-label":"Threshold",min:0,max:1,step:.01,value:a,onInput:g=>v(g.currentTarget.valueAsNumber)})]}),r("dl",{class:"meters",children:Object.entries({Precision:m,Recall:c,F1:2*m*c/(m+c)}).map(([g,x])=>r("div",{children:[r("dt",{children:g}),r("dd",{children:S(x)}),r(Te,{share:x||0})]},g))})]})}var Rt=25,Wr=1500;function qs(e){let{rows:t,choose:n}=e,{output:s=0,bin:o}=T().chosen,i=O(()=>te(t,m=>t.output?.[m]===s),[t,s]),a=Math.max(...be(i.map(m=>Fe(t,m)),0).map(Math.abs)),l=N(Rt).map(()=>[]);for(let m of i)l[Math.min(Rt-1,Math.floor((Fe(t,m)/a+1)/2*Rt))]?.push(m);let p=m=>`Errors from ${[m,m+1].map(c=>ke(a*(2*c/Rt-1))).join(" to ")}`,d=Math.sqrt(Math.max(...l.map(m=>m.length))),{MAE:u,RMSE:h}=Ze(t,s);return r("div",{class:"split",children:[r("div",{class:"stack",children:[r(C,{title:"Errors",hint:`The MAE is ${K(u)} and the RMSE ${K(h)}. Heights are square roots of counts. Click a bar for its samples.`,tools:t.names.length>1&&r(de,{label:"Output",value:String(s),options:t.names.map((m,c)=>[String(c),m]),onChange:m=>n({output:Number(m)})}),children:r(pe,{x:{span:[-a,a],title:"Prediction minus label"},height:130,children:r("div",{class:"bins",children:l.map((m,c)=>r(M,{class:"bin",title:`${p(c)}: ${y(m.length)}`,pressed:c===o,onClick:()=>n({output:s,bin:c}),children:r("i",{style:{height:I([0,d],Math.sqrt(m.length))}})},c))})})}),r(C,{title:"Predictions against labels",hint:"A perfect model's dots would lie on the diagonal.",children:r(bn,{rows:t,output:s,height:280})})]}),r(fe,{pass:e,found:o===void 0?i:l[o],title:o===void 0?"All errors":p(o),tools:o!==void 0&&r(M,{onClick:()=>n({output:s}),children:"All errors"})})]})}function bn({rows:e,output:t,height:n}){let s=N(e.length).filter(p=>e.output?.[p]===t&&Number.isFinite(e.prediction[p])),o=Math.ceil(s.length/Wr),i=s.filter((p,d)=>d%o===0).map(p=>[e.label[p],e.prediction[p]]),a=be(i.flat(),.04),l=e.names.length>1?` of ${e.names[t]}`:"";return r(pe,{x:{span:a,title:`Label${l}`},y:{span:a,title:"Prediction"},height:n,children:[r(yt,{x:a,y:a,points:i}),r(wt,{})]})}var Dr={accuracy:"Accuracy",worst_class:"The worst class's recall",nll:"NLL",f1:"F1",mae:"MAE",rmse:"RMSE",r2:"R\xB2",iou:"IoU",dice:"Dice",own:"Your measure"},_n=["accuracy","worst_class"],jr={helped:"The edits helped",harmed:"The edits made the model worse"},Hr={before:"No edits",after:"The edits",random:"Random edits"},vn=({measure:e})=>Dr[e]??e.replaceAll("_"," "),Nt=({measure:e},t)=>_n.includes(e)?S(t):ke(t),nt=({measure:e},t)=>_n.includes(e)?ce(t,n=>S(n).replace("%","")):ce(t),xn=({measure:e})=>_n.includes(e)?" points":"",yn=e=>e.measures.find(t=>t.measure===e.figures.measure)??e.measures[0];function Bs(){let{value:e,problem:t,...n}=Q("gain");if(!n.folder)return r(A,{title:"No edits of this run have been verified yet",code:'verify(loop, Edits.load("edits.csv"), test_loader).save(f"{trainer.log_dir}/gain")',children:"Verifying trains the model with and without your edits, and with as many random ones. Save the result in the run's folder, and it appears here."});if(!e)return r(B,{problem:t});let{verdict:s,runs:o,samples:i,notes:a}=e.figures;return r(C,{title:jr[s]??"The edits made no clear difference",hint:`The model was trained ${o} times in each way, and judged on ${y(i)} test samples. Each dot is one of those models.`,tools:r(Me,{...n}),children:[a.map(l=>r(G,{children:l},l)),r("div",{class:"columns",children:e.measures.map(l=>r("section",{children:[r("h3",{children:[vn(l),": ",nt(l,l.change),xn(l)]}),r("p",{class:"hint",children:["The 95% interval is ",nt(l,l.low)," to ",nt(l,l.high),"."]}),r(wn,{gain:e,measure:l})]},l.measure))})]})}function wn({gain:e,measure:t}){let n=o=>e.runs.filter(i=>!o||i.data===o).map(i=>i[t.measure]),s=be(n());return r(F,{head:["Trained with","Mean#","Each model"],rows:["before","after","random"].map(o=>({cells:[Hr[o],Nt(t,t[o]),r("span",{class:`interval ${o==="after"?"":"faint"}`,children:n(o).map((i,a)=>r("i",{class:"dot seed",style:{left:I(s,i)}},a))},"runs")]}))})}var kn=40;function Is(){let{chosen:e,go:t}=T(),{value:n,problem:s,folder:o}=Q("leaderboard");if(!o)return r(A,{title:"This run has no leaderboard",code:"python -m lit_attrib.run +experiment=lds_mnist",children:"The stage lds judges attribution methods by how well they predict real retraining."});if(!n)return r(B,{problem:s});let i=(n.methods.find(c=>c.attributor===e.method)??n.methods[0]).attributor,{ceiling:a}=n.methods[0],l=n.queries.query??[],p=n.queries[`lds:${i}`]??[],d=n.details.filter(c=>c.attributor===i),u=d.find(c=>c.query===e.query)??d[0],h=c=>E(p[l.indexOf(c)],2),m=()=>Be("queries.csv",[["query","lds"],...l.map((c,b)=>[c,p[b]])]);return r("div",{class:"split",children:[r("div",{class:"stack",children:[r(C,{title:"Leaderboard",hint:`The LDS says how well a method's scores predict real retraining.${a===null?"":` The line marks the noise ceiling, ${E(a)}, which a perfect method would reach.`}`,children:r(Cn,{board:n,method:i,onClick:c=>t({chosen:{method:c}})})}),u&&r(C,{title:`The queries of ${i}`,hint:`Each of the ${y(l.length)} has its own correlation. These ${d.length} are evenly spread from the worst to the best.`,tools:r(M,{onClick:m,children:"Download all"}),children:[r(zr,{correlations:p}),r("div",{class:"tiles small",children:d.map(c=>r(ve,{preview:n.previews.queries?.[c.query],pressed:c===u,onClick:()=>t({chosen:{method:i,query:c.query}}),children:r("span",{children:[r("b",{children:h(c.query)}),r("small",{children:["#",c.query]})]})},c.query))})]})]}),u?r(C,{title:`Query #${u.query}, with a correlation of ${h(u.query)}`,hint:"Each dot is a subset of the training data. The better the method, the closer they lie to a rising line.",children:r(Vr,{board:n,detail:u})}):r(C,{title:`The queries of ${i}`,children:r(xe,{wanted:c=>c===`lds_queries_${i}`})})]})}function Cn({board:e,method:t,onClick:n}){let s=[Math.min(0,...e.methods.map(o=>o.low??0))-.02,1];return r(F,{head:["Method","LDS#","95% interval","Seconds#"],rows:e.methods.map(o=>({cells:[o.attributor,E(o.lds),r(Se,{span:s,value:o.lds,low:o.low,high:o.high,line:o.ceiling},"lds"),E(o.seconds,1)],onClick:()=>n(o.attributor),pressed:o.attributor===t}))})}function zr({correlations:e}){let t=N(kn).map(()=>0);for(let n of e)n!==null&&t[Math.min(kn-1,Math.floor((n+1)/2*kn))]++;return r(pe,{x:{span:[-1,1],title:"Spearman correlation"},height:70,children:r("div",{class:"bins",children:t.map((n,s)=>r("span",{class:"bin",title:`${y(n)} queries`,children:r("i",{style:{height:I([0,Math.max(...t)],n)}})},s))})})}function Vr({board:e,detail:t}){let[n,s]=[t.predicted,t.actual].map(i=>be(i)),o=["harmful","helpful"].flatMap(i=>t[i].map((a,l)=>({index:a,score:t[`${i}_scores`][l],preview:e.previews.train?.[a]})));return r(R,{children:[r(pe,{x:{span:n,title:"The subset's summed scores"},y:{span:s,title:`Retrained ${e.target}`},height:220,children:r(yt,{x:n,y:s,points:t.predicted.map((i,a)=>[i,t.actual[a]])})}),r(nn,{titles:["Training samples that harm it most, by this method","Training samples that help it most"],samples:o})]})}var Ur="lit_attrib.edits/1",Ws=8,Pn={action:"keep",new_label:null};function Ds(e){let t=`lit_attrib:decisions:${e.id}`,n=()=>Yt("localStorage",t),[s,o]=D(n()??{}),[i,a]=D(!0);ae(()=>{let p=d=>d.key===t&&o(n()??{});return addEventListener("storage",p),()=>removeEventListener("storage",p)},[t]);function l(p,d){let u={...i&&n()||s,[p]:d};a(Jt("localStorage",t,u)),o(u)}return{decisions:s,decide:l,saved:i}}function js(e,t,n){let{rest:s,kind:o,fingerprint:i,chosen_on:a}=e,l=s.map(([u,h,m,c])=>({index:u,label:h,action:m,new_label:c})),p=[...e.suspects,...l],d=Ws*Math.ceil(a.length/Ws/p.length);return[["index","action","label","new_label","task","reviewed","format","fingerprint","chosen_on"],...p.map((u,h)=>{let{action:m,new_label:c}=t[u.index]??(n?u:Pn),b=a.slice(h*d,(h+1)*d);return[u.index,m,u.label,m==="relabel"?c:null,o,t[u.index]?"yes":"no",Ur,i,b&&`x${b}`]})]}var Kr=/(\d+) *= *(\S+)/g,ze=({names:e},t)=>e[t]??String(t),Sn=({names:e})=>Object.keys(e).map(Number),Hs=(e,t)=>Sn(e).filter(n=>ze(e,n).toLowerCase()===t.toLowerCase()),zs=e=>[Number(e.replace("\u2212","-"))].find(t=>e&&Number.isFinite(t));function Et(e,t){return typeof t=="number"?e.kind==="classes"?ze(e,t):K(t):[...(t??"").matchAll(Kr)].map(([,n,s])=>{let o=ze(e,Number(n));return e.kind==="multilabel"?Number(s)?o:`not ${o}`:`${o}=${K(Number(s))}`}).join(", ")}function Vs(e,t){if(e.kind==="classes")return Qr(e,t);if(e.kind==="regression"&&t.label!==null)return{placeholder:"Another value\u2026",advice:"Type a number, such as -2.5.",offers:[],read:zs};if(e.kind==="regression"||e.kind==="multilabel")return Gr(e)}function Qr(e,t){let n=Sn(e).filter(o=>o!==t.label),s=o=>ze(e,o)===String(o)?String(o):`${ze(e,o)} (${o})`;if(n.length)return{placeholder:"Another label\u2026",advice:"Choose one of the other classes from the list.",offers:n.map(s),read(o){let i=Hs(e,o),a=n.filter(l=>s(l).toLowerCase()===o.toLowerCase()||i.includes(l));return a.length===1?a[0]:void 0}}}function Gr(e){let t=e.kind==="multilabel",n=Sn(e).map(a=>ze(e,a)),s=t?`${n[0]??0}, not ${n[1]??1}`:`${n[0]??0}=2.5`;function o(a){let l=/^\d{1,9}$/.test(a)?[Number(a)]:Hs(e,a);return l.length===1&&l[0]<(e.outputs??1/0)?l[0]:void 0}function i(a){let l=/^(.+?) *= *(\S+)$/.exec(a);return l?[o(l[1]),zs(l[2])]:t?o(a)===void 0?[o(a.replace(/^not +/i,"")),0]:[o(a),1]:[]}return{placeholder:`Or type: ${s}`,advice:`Name each ${t?"label":"output"} that changes once, with commas between them, as in: ${s}`,offers:n.flatMap(a=>t?[a,`not ${a}`]:[`${a}=`]),read(a){let l=a.split(/^(\d+=[^ ,;]+ *)+$/.test(a)?/ +/:/ *[,;] */).map(i),p=([u,h])=>u!==void 0&&h!==void 0&&(!t||h===0||h===1);return new Set(l.map(([u])=>u)).size===l.length&&l.every(p)?l.map(u=>u.join("=")).join(" "):void 0}}}var Ve=48;function Us(){let{value:e,problem:t,...n}=Q("queue");if(!n.folder)return r(A,{title:"This run's labels have not been checked yet",code:`curate(loop).report(f"{trainer.log_dir}/curation")
# or, from the one fit that you run anyway:
Trainer(callbacks=[LabelMonitor()])`,children:"Either of these finds the training labels that are probably wrong. You can then keep, drop or relabel each sample here."});if(!e)return r(B,{problem:t});let s=r(Me,{...n});return e.suspects.length?r(Jr,{queue:e,select:s},e.id):r(C,{title:"No label is suspect",tools:s})}var Tn=(e,t)=>t.action==="relabel"?`relabel as ${Et(e,t.new_label)}`:t.action,Mn=e=>e.figures.maker!=="audit",Ks=({kind:e})=>e==="tokens"||e===null,Qs={tokens:"The doubted tokens are marked.",pixels:"The pixels whose labels are doubted are red."};function Yr({kind:e,class_names:t}){let n=L(T().pass,"predictions").value,s=n?.kind===e&&e!=="classes"?n.class_names:void 0;return s&&Object.entries(t).every(([i,a])=>s[Number(i)]===a)?{kind:e,names:s,outputs:s.length}:{kind:e,names:t}}function $n(e){let{queue:t,naming:n,suspect:s,decision:o,...i}=e,a=o??s,l=a.action==="relabel"?`\u2192 ${Et(n,a.new_label)}`:a.action;return r(ve,{preview:t.previews[s.index],doubts:Ks(t),class:o&&`decided ${o.action}`,title:`#${s.index}: ${Tn(n,a)}`,...i,children:[r("span",{children:[r("b",{children:Qs[t.kind??""]?`#${s.index}`:s.label_name}),r("small",{children:s.p_wrong===null?`#${s.index}`:S(s.p_wrong,0)})]}),r("span",{class:"edit",children:o?`\u2713 ${l}`:Mn(t)?`${l}?`:"\xA0"})]})}function Jr({queue:e,select:t}){let{suspects:n}=e,s=Yr(e),{decisions:o,decide:i,saved:a}=Ds(e),[l,p]=D(()=>Math.max(0,n.findIndex(k=>!o[k.index]))),[d,u]=D(!0),h=Ye([]),m=Ye(null),c=n[l],b=o[c.index],f=c.new_label??(c.suggested===c.label?null:c.suggested),_=c.label!==null&&c.suggested===c.label,v=Vs(s,c),g=Qs[e.kind??""];function x(k){p(Math.min(n.length-1,Math.max(0,k))),m.current?.focus({preventScroll:!0})}function w({action:k,new_label:W}){h.current.push({at:l,was:b}),i(c.index,{action:k,new_label:W}),x(l+1)}function P(){let k=h.current.pop()??{at:l};i(n[k.at].index,k.was),x(k.at)}let U={k:()=>w(Pn),d:()=>w({action:"drop",new_label:null}),r:()=>f!==null&&w({action:"relabel",new_label:f}),c:()=>m.current?.querySelector("input")?.focus(),enter:()=>w(c),u:P,arrowleft:()=>x(l-1),arrowright:()=>x(l+1)};ae(()=>m.current?.focus({preventScroll:!0}),[]),as(()=>{function k(W){let Lt=W.target.matches(W.key==="Enter"?"input, select, button":"input, select"),qn=U[W.key.toLowerCase()];!qn||Lt||W.ctrlKey||W.metaKey||W.altKey||(W.preventDefault(),qn())}return addEventListener("keydown",k),()=>removeEventListener("keydown",k)});function rt(k){let W=v?.read(k.value.trim());k.setCustomValidity(W===void 0?v?.advice??"":""),!(!k.reportValidity()||W===void 0)&&(k.value="",w({action:"relabel",new_label:W}))}let ne=(k,W,Lt)=>r(M,{class:"button choice",onClick:()=>U[k.toLowerCase()]?.(),pressed:Lt,children:[r("span",{children:W}),r("kbd",{children:k})]}),Ke=n.filter(k=>o[k.index]).length,oe=js(e,o,d),[he,ie]=["drop","relabel"].map(k=>oe.filter(W=>W[1]===k).length),q=l-l%Ve;return r("div",{class:"split review",children:[r("div",{class:"stack",children:[r("div",{ref:m,tabIndex:-1,children:r(C,{title:`Suspect ${y(l+1)} of ${y(n.length)}`,tools:r("span",{class:"hint",children:["#",c.index," ",c.source]}),children:[r("div",{class:"detail",children:[r(_e,{preview:e.previews[c.index],doubts:Ks(e)}),r(kt,{facts:{Label:g?null:r("span",{class:"large",children:c.label_name??"unknown"}),"Wrong?":c.p_wrong===null?null:`${S(c.p_wrong,0)} likely`,[e.kind==="classes"?"Looks like":"Suggestion"]:_?null:c.suggested_name,Reason:c.reason,"You chose":b&&r("span",{class:"good",children:Tn(s,b)})}})]}),g&&r("p",{class:"hint",children:g}),r("div",{class:typeof f=="string"||e.kind==="multilabel"?"choices wide":"choices",children:[Mn(e)&&r(M,{class:"button choice primary",onClick:()=>w(c),children:[r("span",{children:["Accept: ",Tn(s,c)]}),r("kbd",{children:"Enter"})]}),ne("K","Keep",b?.action==="keep"),ne("D","Drop",b?.action==="drop"),f!==null&&ne("R",`Relabel as ${Et(s,f)}`,b?.new_label===f),v&&r("label",{class:"choice",children:[r("input",{list:"offers",placeholder:v.placeholder,"aria-label":"Another label",autocomplete:"off",onInput:k=>k.currentTarget.setCustomValidity(""),onKeyDown:k=>{k.key==="Enter"&&rt(k.currentTarget),k.key==="Escape"&&x(l)}}),r("kbd",{children:"C"}),r("datalist",{id:"offers",children:v.offers.map(k=>r("option",{value:k},k))})]}),ne("U","Undo")]})]})}),r(C,{title:`${y(Ke)} of ${y(n.length)} reviewed`,tools:r(M,{class:"button primary",onClick:()=>Be("edits.csv",oe),children:"Download edits.csv"}),children:[r(Te,{share:Ke/n.length}),!a&&r(G,{children:"This browser does not let the page keep your decisions. Download them before you close it."}),Mn(e)&&r(de,{label:"Samples not reviewed",value:String(d),options:[["true","get the proposed edit"],["false","stay as they are"]],onChange:k=>u(k==="true")}),r("p",{class:"hint",children:["The file drops ",y(he)," and relabels ",y(ie),". Read it with"," ",r("code",{children:'Edits.load("edits.csv")'}),". Until then, your decisions are kept in this browser."]})]})]}),r(C,{title:`Suspects ${y(q+1)} to ${y(Math.min(q+Ve,n.length))}`,hint:"The likeliest errors come first, each with the chance that its label is wrong. The arrow keys move through them.",tools:r(R,{children:[t,q>0&&r(M,{onClick:()=>x(q-Ve),children:"Previous"}),q+Ve<n.length&&r(M,{onClick:()=>x(q+Ve),children:"Next"})]}),children:r("div",{class:"tiles small",children:n.slice(q,q+Ve).map((k,W)=>r($n,{queue:e,naming:s,suspect:k,decision:o[k.index],pressed:k===c,onClick:()=>x(q+W)},k.index))})})]})}function Gs(e){let t=T().pass,{value:n,problem:s}=L(t,"slices");return t?.parts.slices?n?r(Zr,{pass:e,found:n}):r(B,{problem:s}):r(A,{title:"This pass has no slices",code:"Trainer(callbacks=[Diagnostics(), ErrorSliceMonitor()])",children:"A slice is a group of samples that look alike to the model. This callback finds the groups in which it fails most."})}function Rn(e,t,n){let s=new Set(Array.from(t.index).filter((o,i)=>t.slice[i]===n));return te(e,o=>s.has(V(e,o)))}function Zr({pass:e,found:t}){let{slices:n}=t,s=T().chosen.slice??n[0]?.slice,o=O(()=>Rn(e.rows,t,s),[e.rows,t,s]),i=z(n.map(a=>a.errors))/z(n.map(a=>a.size));return r("div",{class:"split",children:[r(C,{title:"Slices",hint:`Groups of similar samples. Half of the samples formed them, and the other half gives these figures. A weak slice fails significantly more often than the rest; the line marks the overall ${S(i)}.`,children:r(re,{items:n,step:20,children:a=>r(F,{head:["Slice","Wrong#","Error rate, with its 95% interval","Commonest mistake"],rows:a.map(l=>({cells:[r(R,{children:[l.slice," ",l.weak&&r("span",{class:"badge bad",children:"weak"})]}),`${y(l.errors)} of ${y(l.size)}`,r(Se,{span:[0,1],value:l.error_rate,low:l.low,high:l.high,line:i,tone:l.weak?"bad":""},"rate"),l.errors?`${l.label} as ${l.prediction}`:""],onClick:()=>e.choose({slice:l.slice}),pressed:l.slice===s}))})})}),r(fe,{pass:e,found:o,title:`Slice ${s}, from both halves`})]})}var Nn=e=>e.id.split("::").at(-1),En=e=>e.toSorted((t,n)=>+(t.status==="passed")-+(n.status==="passed")||(n.failure_rate??0)-(t.failure_rate??0)),On=e=>/^files\/\w+\./.test(e.inputs[0]);function Ys(){let{chosen:e,go:t}=T(),{value:n,problem:s,...o}=Q("behavior");if(!o.folder)return r(A,{title:"This run has no behavioural tests",code:"Trainer(callbacks=[BehaviorMonitor(suite)])",children:"A behavioural test checks a habit of the model, such as giving the same answer after a typo. This callback runs a suite of them."});if(!n)return r(B,{problem:s});let i=En(n.tests),a=i.find(d=>d.id===e.test)??i[0],l=d=>d.replace(/[^A-Za-z0-9]/g,""),p=d=>d.startsWith("behavior_worst_")&&l(a.id.replace(".py::","")).endsWith(l(d.slice(15)));return r("div",{class:"split",children:[r(C,{title:"Behavioural tests",hint:"The line marks the failure rate that a test allows.",tools:r(Me,{...o}),children:r(F,{head:["Test","Result","Failed#","Failure rate"],rows:i.map(d=>({cells:[Nn(d),r("span",{class:`badge ${d.status==="passed"?"good":d.status==="not_applicable"?"":"bad"}`,children:d.status.replace("_"," ")},"status"),`${y(d.failed)} of ${y(d.failed+d.passed)}`,r(Se,{span:[0,1],value:d.failure_rate,low:d.interval[0],high:d.interval[1],line:d.max_failure_rate,tone:d.status==="passed"?"":"bad"},"rate")],onClick:()=>t({chosen:{...e,test:d.id}}),pressed:d===a}))})}),a&&r(C,{title:a.id,hint:a.cases.length?`The model does not pass ${ue(a.failed+a.errored,"cases")}. The worst come first.`:"No case fails.",children:[r(xe,{wanted:p}),a.cases.map(d=>r(Ln,{test:a,failed:d},d.number))]})]})}function Ln({test:e,failed:t}){let n=!t.worst||["minimum_functionality","mft"].includes(e.test_type),[s,o]=[t.inputs[0],t.inputs[t.worst]].map(l=>l.split(/(\b)/)),i=l=>{let[p,d,u]=[t.predictions[l],t.probabilities[l],t.labels[l]];return[p,d!==null&&`(${S(d,0)})`,n&&u!==null&&`but should be ${[u].flat().join(" or ")}`].filter(h=>h!==null&&h!==!1).join(" ")},a=(l,p)=>l.map((d,u)=>n||p.includes(d)?d:r("mark",{children:d},u));return r("div",{class:"case",children:[(n?[t.worst]:[0,t.worst]).map(l=>r("p",{children:[r("span",{children:On(t)?`Case ${t.number}${n?"":l?", changed":", original"}`:l?a(o,s):a(s,o)}),r("b",{class:l===t.worst?"bad":"",children:i(l)})]},l)),t.error&&r("p",{class:"bad",children:t.error})]})}var Fn=6,An={regression:{title:"Errors",part:"predictions",view:"errors",link:"See all errors",evidence:so},worst:{title:"Worst samples",part:"worst",view:"worst",link:"See more of them",evidence:ro},classification:{title:"Accuracy",part:"predictions",view:"confusion",link:"See all mistakes",evidence:oo},confusion:{title:"Confusion",part:"predictions",view:"confusion",link:"Open the confusion matrix",evidence:io},calibration:{title:"Confidence",part:"predictions",view:"confidence",link:"Open the reliability diagram",evidence:ao},slices:{title:"Slices",part:"slices",view:"slices",link:"See all slices",evidence:lo},behavior:{title:"Behaviour",part:"behavior",view:"tests",link:"See all tests",evidence:co},blame:{title:"Blame",part:"blame",view:"blame",link:"See the samples behind them",evidence:uo},proof:{title:"Proof",part:"blame",view:"blame",link:"See the blamed samples",evidence:po},lds:{title:"Attribution methods",part:"leaderboard",view:"methods",link:"Open their queries",evidence:mo},audit:{title:"Audit",part:"queue",view:"review",link:"Review the suspects",evidence:Js},curation:{title:"Labels",part:"queue",view:"review",link:"Review the suspects",evidence:Js},gain:{title:"Gain",part:"gain",view:"gain",link:"See all measures",evidence:fo}},Ot=Object.keys(An),Xr=["worst","slices","behavior","blame","lds"],st=["caveats","regression","worst","classification","confusion","calibration","slices"];function Ue({subject:e}){let t=e.split("/")[0].split("_").at(-1)??"";return Ot.includes(t)||t==="caveats"?t:e}function Zs(){let{run:e,pass:t}=T(),{pass:n,problem:s}=cn(),[o,i]=D(!1),a=Ie(e),l=Y(e,"findings").filter(g=>g===t||!(g.superseded||a.includes(g)&&g.path!==e.name)).sort((g,x)=>+(g.path===e.name)-+(x.path===e.name)),p=Oe(l,"findings"),d=p.flatMap(({value:g},x)=>(g?.findings??[]).filter(w=>!t||l[x]===t||!(w.heading&&st.includes(Ue(w)))).map(w=>({...w,folder:l[x]}))),u=[...n&&t&&!t.parts.findings?eo(n).map(g=>({...g,folder:t})):[],...d],h=Xr.flatMap(g=>{let{part:x}=An[g],w=Y(e,x).findLast(U=>U===t||!st.includes(g));return w&&!u.some(U=>Ue(U)===g)&&!(g==="worst"&&n?.rows.output)?[{subject:g,heading:"",sentences:[],folder:w}]:[]}),m=g=>u.find(x=>x.sentences.join()===g.sentences.join())===g,c=[...u.filter(m),...p.every(g=>g.value||g.problem)?h:[]],b=g=>["run","caveats"].includes(Ue(g)),f=g=>Ot.includes(Ue(g))?Ot.indexOf(Ue(g)):Ot.length,_=[s,...p.map(g=>g.problem)].filter(Boolean),v=p.some(g=>!g.value&&!g.problem)||t&&!n&&!s;return r("div",{class:"stack",children:[[...new Set([..._,...c.filter(b).flatMap(g=>g.sentences)])].map(g=>r(G,{children:g},g)),n&&r(un,{rows:n.rows}),r(no,{pass:n,waiting:!!(t&&!n&&!s)}),r("div",{class:"cards",children:c.filter(g=>!b(g)).sort((g,x)=>f(g)-f(x)).map(g=>r(to,{finding:g,pass:n},`${g.folder.path} ${g.subject} ${g.sentences[0]}`))}),!c.length&&!_.length&&(v?r(B,{}):r(A,{title:"Nothing has been put into words yet",children:"The views above show what this run has stored so far."})),Y(e,"figures").length>0&&r("details",{onToggle:g=>i(g.currentTarget.open),children:[r("summary",{children:"All figures, as they were saved"}),o&&r(xe,{wanted:()=>!0})]})]})}function eo(e){let{rows:t,confusion:n}=e,{partial:s,caveats:o}=t.table,i={caveats:[...s?[`PARTIAL: the evaluation was stopped, because ${s}.`]:[],...o]};return t.length&&t.output?i.regression=[`The mean absolute error is ${K(Ze(t).MAE)}.`]:t.length&&(i.classification=[`Accuracy is ${S(n.accuracy)}.`],i.confusion=n.confused.slice(0,1).map(a=>`The commonest mistake is ${tt(e,a.label,a.prediction)} (${y(a.count)}).`),i.calibration=[`The ECE is ${E(Pe(t).ece)}.`]),Object.entries(i).flatMap(([a,l])=>l.length?[{subject:a,heading:"",sentences:l}]:[])}function to({finding:e,pass:t}){let{run:n,pass:s,go:o}=T(),i=Ue(e),a=An[i],l=a?Y(n,a.part):[],p=st.includes(i)?l.find(c=>c===s):l.find(c=>c===e.folder)??l.at(-1),d=c=>o({view:a?.view,threshold:void 0,chosen:{...st.includes(i)?{}:{folder:p?.path},...c}}),u=e.sentences.filter(c=>!c.startsWith("These figures are NaN")),h=i.replaceAll("_"," ")||"other",m=a?.title??h[0].toUpperCase()+h.slice(1);return r(C,{title:m,tools:!st.includes(i)&&r("span",{class:"hint",children:e.heading}),children:[u.length>0&&r("p",{class:"words",children:u.join(" ")}),a&&p?r(R,{children:[r(a.evidence,{pass:t,folder:p,open:d}),r(M,{class:"link",onClick:()=>d(),children:[a.link," \u2192"]})]}):i&&r(xe,{wanted:c=>c.startsWith(i)})]})}function no({pass:e,waiting:t}){let{go:n}=T(),s=Q("gain").value,o=Q("behavior").value?.tests,i=Q("leaderboard").value?.methods[0],a=Q("queue").value?.figures,l=O(()=>e&&!e.rows.output?Pe(e.rows).ece:void 0,[e?.rows]),p=O(()=>e?.rows.length?vt(e.confusion):{},[e?.confusion]),d=c=>()=>n({view:c,chosen:{},threshold:void 0}),u=s&&yn(s),{rows:h,confusion:m}=e??{};return r("div",{class:"stats",children:[t&&["Accuracy","Mistakes","ECE"].map(c=>r(me,{name:c,value:"\u2026",children:"\xA0"},c)),h&&Object.entries(p).map(([c,b])=>r(me,{name:c,value:b,onClick:d(h.output?"errors":"worst"),children:["over all ",le(h)]},c)),h&&m&&m.total>0&&r(R,{children:[r(me,{name:"Accuracy",value:S(m.accuracy),onClick:d("confusion"),children:le(h)==="samples"?`95% interval ${xt(h.length-m.mistakes,h.length+h.table.unlisted).map(c=>S(c)).join(" to ")}`:`over all ${le(h)}`}),r(me,{name:"Mistakes",value:y(m.mistakes),onClick:d("confusion"),children:["of ",y(m.total)," ",le(h)]}),r(me,{name:"ECE",value:E(l),onClick:d("confidence"),children:"confidence against accuracy"})]}),o&&r(me,{name:"Tests passed",value:y(o.filter(c=>c.status==="passed").length),onClick:d("tests"),children:["of ",o.length," behavioural tests"]}),i&&r(me,{name:"Best LDS",value:E(i.lds),onClick:d("methods"),children:i.attributor}),a?.estimated_wrong!=null&&r(me,{name:"Wrong labels",value:`\u2248 ${y(a.estimated_wrong)}`,onClick:d("review"),children:["of ",y(a.samples)," samples"]}),u&&r(me,{name:"Gain from the edits",value:nt(u,u.change)+xn(u),tone:{helped:"good",harmed:"bad"}[s.figures.verdict],onClick:d("gain"),children:[vn(u),", ",Nt(u,u.before)," to ",Nt(u,u.after)]})]})}function so({pass:e}){return e&&r(bn,{rows:e.rows,output:0,height:160})}function ro({folder:e}){let t=L(e,"worst").value;return t&&r(rn,{found:t,most:2})}function oo({pass:e,open:t}){if(!e)return null;let{rows:n,confusion:s}=e,o=i=>[i,s.confused.find(a=>a.label===i)?.prediction??i];return r(F,{head:["Weakest classes","Recall#","","Count#"],rows:s.weakest.slice(0,5).map(i=>({cells:[n.names[i],S(s.recall(i),0),r(Te,{share:s.recall(i)},"recall"),y(s.support[i])],onClick:()=>t({cell:o(i)})}))})}function io({pass:e,open:t}){let n=O(()=>e&&je(e.rows),[e?.rows]),s=e&&n&&{...e,rows:n};return s?.confusion.confused.slice(0,3).map(({label:o,prediction:i,count:a})=>r(M,{class:"pair",onClick:()=>t({cell:[o,i]}),children:[r("span",{children:[tt(s,o,i)," ",r("small",{children:["(",y(a),")"]})]}),r("span",{class:"thumbnails",children:Mt(s,te(s.rows,_t(s.rows,o,i))).slice(0,4).map(l=>r(_e,{preview:Tt(s,l)},l))})]},`${o} ${i}`))}function ao({pass:e,open:t}){return e&&r(gn,{rows:e.rows,height:120,onClick:n=>t({bin:n})})}function lo({pass:e,folder:t,open:n}){let s=L(t,"slices").value,o=s?.slices.find(a=>a.weak)?.slice;if(!e||!s)return null;if(o===void 0)return r("p",{class:"hint",children:["None of the ",y(s.slices.length)," slices is weak."]});let i=Rn(e.rows,s,o).filter(a=>ee(e.rows,a));return r("div",{class:"tiles strip",children:Mt(e,i).slice(0,Fn).map(a=>r(mn,{pass:e,row:a,onClick:()=>n({slice:o})},a))})}function co({folder:e,open:t}){return En(L(e,"behavior").value?.tests??[]).filter(s=>s.status!=="passed"&&s.cases.length).slice(0,3).map(s=>r(M,{class:"pair",onClick:()=>t({test:s.id}),children:[r("span",{children:[Nn(s)," ",r("small",{children:[S(s.failure_rate)," fail"]})]}),!On(s.cases[0])&&r(Ln,{test:s,failed:s.cases[0]})]},s.id))}function uo({folder:e,open:t}){let n=L(e,"blame").value;return r("div",{class:"tiles strip",children:n?.errors.slice(0,Fn).map(s=>r(en,{blame:n,error:s,onClick:()=>t({query:s.query})},s.query))})}function po({folder:e}){let t=L(e,"blame").value;return t&&r(sn,{blame:t,brief:!0})}function mo({folder:e,open:t}){let n=L(e,"leaderboard").value;return n&&r(Cn,{board:n,onClick:s=>t({method:s})})}function Js({folder:e,open:t}){let n=L(e,"queue").value;return r("div",{class:"tiles strip",children:n?.suspects.slice(0,Fn).map(s=>r($n,{queue:n,naming:{kind:n.kind,names:n.class_names},suspect:s,onClick:()=>t()},s.index))})}function fo({folder:e}){let t=L(e,"gain").value;return t&&r(wn,{gain:t,measure:yn(t)})}var Xs=["classes","multilabel","tokens","pixels"],er={"What was found?":[{view:"findings",name:"Findings",has:"findings",content:r(Zs,{})}],"Where is it wrong?":[{view:"worst",name:"Worst samples",has:"worst",content:r(Ss,{}),kinds:["tokens","pixels"]},{view:"errors",name:"Errors",has:"predictions",content:r(He,{view:qs}),kinds:["regression"]},{view:"confusion",name:"Confusion",has:"predictions",content:r(He,{view:Ls}),kinds:Xs},{view:"confidence",name:"Confidence",has:"predictions",content:r(He,{view:Os}),kinds:Xs},{view:"slices",name:"Slices",has:"slices",content:r(He,{view:Gs}),kinds:["classes"]},{view:"tests",name:"Behavioural tests",has:"behavior",content:r(Ys,{})},{view:"compare",name:"Compare",has:"predictions",content:r(He,{view:Es})}],"Why?":[{view:"blame",name:"Blame",has:"blame",content:r(Ps,{})},{view:"methods",name:"Attribution methods",has:"leaderboard",content:r(Is,{})}],"What do I change?":[{view:"review",name:"Review labels",has:"queue",content:r(Us,{})},{view:"gain",name:"Gain",has:"gain",content:r(Bs,{})}]};function ho(){let{value:e,problem:t}=gs(),[n,s]=vs(),o=e?.runs.find(f=>f.name===n.run)??e?.runs[0],i=o?Ie(o):[],a=i.find(f=>f.path===n.pass)??i.at(-1),l=L(a,"predictions").value?.kind??"classes";if(!e||!o)return r("main",{children:e?r(go,{logdir:e.logdir}):r(B,{problem:t})});let p=(f,_)=>s({run:o.name,...f},_),d=f=>f.filter(_=>_.kinds?.includes(l)??!0),u=Object.values(er).find(f=>f.some(_=>_.view===n.view))??[],h=d(u),m=h.find(f=>f.view===n.view)??h[0],c=f=>Y(o,f.has).length>0,b=f=>p({view:f.view,chosen:{}});return r(Gt.Provider,{value:{listing:e,run:o,pass:a,place:n,chosen:n.chosen??{},go:p},children:[r("header",{class:"top",children:[r("nav",{"aria-label":"Questions",children:Object.entries(er).map(([f,_])=>r(M,{class:"question",pressed:_===u,onClick:()=>b(d(_).find(c)??d(_)[0]),children:f},f))}),r("div",{class:"tools",children:[we?r("span",{class:"hint",children:We(o,e)}):r(de,{label:"Run",value:o.name,options:e.runs.map(f=>[f.name,We(f,e)]),onChange:f=>s({run:f,pass:void 0,threshold:void 0,chosen:{}})}),a&&i.length>1&&r(de,{label:"Pass",value:a.path===n.pass?a.path:"",options:[["",`Latest (${Le(i[i.length-1],o,e)})`],...i.toReversed().map(f=>[f.path,Le(f,o,e)])],onChange:f=>p({pass:f||void 0})})]})]}),r("main",{children:[t&&r(G,{children:t}),h.length>1&&r("nav",{class:"tabs","aria-label":"Views",children:h.map(f=>r(M,{class:c(f)?"tab":"tab faint",pressed:f===m,onClick:()=>b(f),children:f.name},f.view))}),r(bo,{children:m?.content},`${o.name} ${m?.view}`)]})]})}var go=({logdir:e})=>r(A,{title:`There are no results of lit_attrib in ${e} yet`,code:"Trainer(callbacks=[Diagnostics()])",children:"Train with this callback, and they will appear here after the first validation. If you have done so, check that --logdir names the folder that your logger writes to."});function bo({children:e}){let[t]=cs();return t?r(G,{children:["These results cannot be shown. Their files may have been altered. (",String(t),")"]}):e}function _o(){let e=parent.document.body,t=()=>{document.documentElement.style.colorScheme=e.classList.contains("dark-mode")?"dark":"light"};new MutationObserver(t).observe(e,{attributeFilter:["class"]}),t()}function vo(){document.head.append(Object.assign(document.createElement("style"),{textContent:Ms})),we||_o(),Yn(r(ho,{}),document.body.appendChild(document.createElement("div")))}we&&vo();export{vo as render};
